import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.training.averaging import share_of_latest, steps_until_averaging
from rnnlm_jax.training.schedule import Progress
from rnnlm_jax.training.step.stepper import Stepper
from tests.helpers import assert_trees_close, small_config


def averaging_config(texts, epochs, averaging=0.25):
    return small_config(texts, max_epochs=epochs, averaging=averaging, streams=4)


def test_the_average_lags_by_about_its_share_of_the_steps_and_is_seldom_updated():
    progress, mean_step, updates = Progress(), 0.0, 0
    while progress.steps < 100_000:
        progress.steps += steps_until_averaging(progress, 0.1)
        mean_step += share_of_latest(progress, 0.1) * (progress.steps - mean_step)
        progress.averaged_step = progress.steps
        updates += 1
    assert 1 - mean_step / progress.steps == pytest.approx(0.1, abs=0.02) and updates < 500


def test_a_run_gives_the_weighted_mean_of_its_weights_and_resumes_exactly(texts, monkeypatch):
    seen, steps, run = {}, [0], Stepper.run

    def recorded(stepper, state, sent, count, scales):
        state, losses = run(stepper, state, sent, count, scales)
        steps[0] += count
        seen[steps[0]] = jax.tree.map(np.array, stepper.placement.fetch(state.weights))
        return state, losses

    with monkeypatch.context() as patch:
        patch.setattr(Stepper, "run", recorded)
        whole = rnnlm_jax.train(averaging_config(texts, 2), "whole", devices=2)
    middle, last = (epoch["step"] for epoch in whole.epochs)
    averaged = [*range(16, middle, 16), middle, *range(middle + 16, last, 16), last]
    shares = np.diff(np.array([0, *averaged], float) ** 4) / last**4
    expected = jax.tree.map(lambda *all: np.tensordot(shares, all, 1), *map(seen.get, averaged))
    assert len(averaged) > 4
    assert_trees_close(rnnlm_jax.load("whole").weights, expected, 1e-5)
    assert whole.valid.perplexity == whole.epochs[-1]["valid_perplexity"]

    rnnlm_jax.train(averaging_config(texts, 1), "parts", devices=2)
    shutil.copytree("parts", "turned off")
    resumed = rnnlm_jax.train(averaging_config(texts, 2), "parts", resume=True, devices=2)
    assert resumed.model.fingerprint() == whole.model.fingerprint()
    idle = rnnlm_jax.train(averaging_config(texts, 1, averaging=0.0), "turned off", resume=True, devices=2)
    assert idle.valid.perplexity == pytest.approx(whole.epochs[0]["valid_perplexity"], rel=1e-6)
    rnnlm_jax.train(averaging_config(texts, 2, averaging=0.0), "turned off", resume=True, devices=2)
    checkpoints = Checkpoints(Path("turned off"))
    assert_trees_close(checkpoints.restore(checkpoints.latest(), "weights", expected), seen[last], 0)
