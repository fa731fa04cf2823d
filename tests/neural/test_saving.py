from pathlib import Path

import numpy as np
import pytest

from rnnlm_jax.neural.storage.arrays import read_tree, write_tree
from rnnlm_jax.neural.storage.checkpoints import Checkpoints
from rnnlm_jax.training import saving
from rnnlm_jax.training.saving import BufferedCheckpoints
from tests.helpers import assert_trees_close


def contents(checkpoints, tree):
    return [
        (number, checkpoints.progress(number), checkpoints.restore(number, "weights", tree)["table"].tolist())
        for number in (checkpoints.latest(), checkpoints.best())
    ]


def on_disk(run):
    return sorted(path.name for path in Path(run, "checkpoints").iterdir())


@pytest.mark.parametrize("bests", ["---", "-+-", "+--", "+++", "++--", "++-+-"])
def test_buffering_changes_only_when_the_disk_is_written(bests, monkeypatch):
    monkeypatch.setattr(saving, "_LEAST_SECONDS_APART", np.inf)
    buffered, plain = BufferedCheckpoints(Path("buffered"), np.inf), Checkpoints(Path("plain"))
    tree = {"table": np.zeros(2, np.float32)}
    for step, mark in enumerate(bests):
        for checkpoints in (buffered, plain):
            checkpoints.save({"weights": tree}, {"steps": step}, is_best=mark == "+")
        tree["table"] += 1
        assert contents(buffered, tree) == contents(plain, tree)
    assert on_disk("buffered") == ["1"]
    buffered.flush()
    assert on_disk("buffered") == on_disk("plain")
    assert contents(Checkpoints(Path("buffered")), tree) == contents(plain, tree)


@pytest.mark.parametrize(("checkpoint_seconds", "size"), [(0, 2), (600, 1 << 21)], ids=["due", "large"])
def test_a_checkpoint_that_is_due_or_large_is_written_at_once(checkpoint_seconds, size):
    checkpoints = BufferedCheckpoints(Path("run"), checkpoint_seconds)
    for _ in range(2):
        checkpoints.save({"weights": {"table": np.zeros(size, np.float32)}}, {})
    assert on_disk("run") == ["2"]


def test_arrays_are_read_as_they_were_written(tmp_path):
    tree = {
        "table": np.random.default_rng(0).random((5, 3), np.float32),
        "state": [{"count": np.array(7, np.int32)}, None, {"zeros": np.zeros(4, np.float32)}],
    }
    write_tree(folder := tmp_path / "a?b#c%20é", tree)
    assert_trees_close(found := read_tree(folder, tree), tree, 0)
    assert found["state"][0]["count"].dtype == np.int32
    with pytest.raises(KeyError, match="absent"):
        read_tree(folder, {"absent": tree["table"]})
