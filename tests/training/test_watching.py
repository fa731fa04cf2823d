from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

import rnnlm_jax
from tests.helpers import make_network, make_stepper, random_piece, random_weights, small_config


def test_tensorboard_reads_each_epoch_once_after_resuming(run_copy, texts):
    result = rnnlm_jax.train(small_config(texts, max_epochs=4), run_copy, resume=True)
    points = EventAccumulator(str(run_copy / "tensorboard")).Reload().Scalars("perplexity/valid")
    assert len(points) == 4 and [point.step for point in points] == [epoch["step"] for epoch in result.epochs]
    assert [point.value for point in points] == pytest.approx([e["valid_perplexity"] for e in result.epochs])


def test_a_profile_is_recorded_only_on_request(texts, trained):
    result = rnnlm_jax.train(small_config(texts), "run", profile=True)
    (profile,) = Path("run/tensorboard/plugins/profile").glob("*/*.xplane.pb")
    assert b"all_steps" in profile.read_bytes()
    assert result.valid == trained.valid
    assert not (trained.folder / "tensorboard/plugins").exists()


def test_validating_by_steps_leaves_training_as_it_is_and_finds_the_best(texts, result_of):
    plain = rnnlm_jax.train(small_config(texts, schedule="cosine"))
    seen, epoch_steps = [], plain.epochs[0]["step"]
    result = rnnlm_jax.train(
        small_config(texts, schedule="cosine", valid_steps=7), "run", callbacks=[seen.append]
    )
    steps = sorted({*range(7, 3 * epoch_steps, 7), *(epoch["step"] for epoch in plain.epochs)})
    assert [one["step"] for one in result_of("run")["validations"]] == steps and seen == result.validations
    assert [one["valid_perplexity"] for one in result.epochs] == [
        one["valid_perplexity"] for one in plain.epochs
    ]
    best = [one for one in seen if one.is_best][-1]
    assert rnnlm_jax.evaluate("run", texts / "valid").perplexity == pytest.approx(best.valid.perplexity)
    assert best["valid_perplexity"] == min(one["valid_perplexity"] for one in seen)
    with pytest.raises(rnnlm_jax.UserError, match="during the callback"):
        assert best.model


def test_the_schedule_follows_the_validations_by_steps(texts):
    result = rnnlm_jax.train(small_config(texts, valid_steps=30, min_improvement=1.0, patience=2))
    assert [one["step"] for one in result.epochs] == [75, 90]
    assert [(one["step"], one["rate_scale"]) for one in result.validations] == [
        (30, 1),
        (60, 1),
        (75, 0.5),
        (90, 0.5),
    ]


def test_a_callback_keeps_a_model_and_stops_a_run_that_then_resumes(texts):
    config, models = small_config(texts, valid_steps=5), []

    def stop(validation):
        models.append((validation.model, validation["valid_perplexity"]))
        if len(models) == 2:
            raise StopIteration

    assert rnnlm_jax.train(config, "run", callbacks=[stop]).validations[-1]["step"] == 10
    assert rnnlm_jax.evaluate(models[0][0], texts / "valid").perplexity == pytest.approx(models[0][1])
    resumed, unbroken = rnnlm_jax.train(config, "run", resume=True), rnnlm_jax.train(config)
    for key in ("valid_perplexity", "gradient_norm"):
        assert [one[key] for one in resumed.validations] == pytest.approx(
            [one[key] for one in unbroken.validations]
        )


@pytest.mark.parametrize(("fast", "devices"), [(True, 1), (True, 2), (False, 1)])
def test_the_gradient_norm_is_the_length_of_an_sgd_step(fast, devices):
    optimizer = rnnlm_jax.OptimizerConfig("sgd", 1.0, 1.0, 1.0, clip=None)
    stepper = make_stepper(make_network(), optimizer, devices, fast=fast)
    before = jax.tree.map(np.array, random_weights(stepper.network))
    state, metrics = stepper.run(
        stepper.start(jax.tree.map(np.copy, before)), stepper.send(random_piece(stepper.batcher, 1)), 1, 1.0
    )
    moved = jax.tree.map(np.subtract, stepper.placement.fetch(state).weights[:2], before[:2])
    assert float(metrics[1, 0]) == pytest.approx(float(optax.tree.norm(moved)), rel=1e-4)


def test_tensorboard_gets_the_settings_and_the_gradient_norm(trained):
    events = EventAccumulator(str(trained.folder / "tensorboard")).Reload()
    content = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    settings = HParamsPluginData.FromString(content).session_start_info.hparams
    assert (settings["model.hidden"].number_value, settings["model.name"].string_value) == (12, "elman")
    norms = [epoch["gradient_norm"] for epoch in trained.epochs]
    assert [point.value for point in events.Scalars("gradient/norm")] == pytest.approx(norms)


def test_a_reports_seconds_are_those_of_the_steps(trained, texts):
    (run,) = rnnlm_jax.report(trained.folder, "report").runs
    tokens = 3 * rnnlm_jax.evaluate(trained.model, texts / "train").tokens
    assert run["seconds"] == pytest.approx(tokens / trained.words_per_second)


@pytest.mark.parametrize(
    "values",
    [
        "model.hidden=8,16",
        "model=lstm,gru",
        "optimizer.name=adam,sgd",
        "data.subwords=50,60",
        "data.train=a,b",
        "seed=range(1,3)",
    ],
)
def test_a_list_of_values_is_told_to_add_the_flag(values, command):
    assert "add -m" in command(f"train {values}", 2)
