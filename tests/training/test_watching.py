from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rnnlm_jax
from tests.helpers import small_config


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
