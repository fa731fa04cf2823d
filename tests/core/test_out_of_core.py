from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rnnlm_jax.core import out_of_core, progress
from rnnlm_jax.core.disk_arrays import DiskArray
from rnnlm_jax.core.out_of_core import gather, merge_pieces, read_piece, tally
from rnnlm_jax.core.threads import map_in_order


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(out_of_core, "_BLOCK", 23)


@pytest.mark.parametrize("window", [1, 7, 49, 50])
def test_gathering_and_tallying_equal_numpys(window):
    generator = np.random.default_rng(window)
    table, indices = generator.random(50), generator.integers(0, 45, 200, np.int32)
    stored = DiskArray.of(Path(), table), DiskArray.of(Path(), indices)
    np.testing.assert_array_equal(gather(*stored, Path(), window)[:], table[indices])
    np.testing.assert_array_equal(
        tally(stored[1].blocks(9), 50, Path(), window)[:], np.bincount(indices, None, 50)
    )
    assert len(list(Path().iterdir())) == 4


@pytest.mark.parametrize("unit", [1, 10])
def test_merged_pieces_are_small_and_in_order(unit):
    generator = np.random.default_rng(unit)
    runs = [
        np.sort(generator.integers(0, high, size))
        for high, size in ((9000, 700), (300, 100), (1, 0), (9000, 5))
    ]
    stored = [DiskArray.of(Path(), run) for run in runs]
    pieces = [np.sort(read_piece(stored, piece)) for piece in merge_pieces(stored, 40, unit)]
    np.testing.assert_array_equal(np.concatenate(pieces), np.sort(np.concatenate(runs)))
    assert max(map(len, pieces)) <= 60
    assert sum(len(set(piece // unit)) for piece in pieces) == len(set(np.concatenate(runs) // unit))


def test_numpy_opens_what_is_written_in_slices():
    array, expected = DiskArray.create_npy(Path("a.npy"), np.float32, (5, 2)), np.arange(10).reshape(5, 2)
    array.write(3, expected[3:])
    array.write(0, expected[:3])
    np.testing.assert_array_equal(np.load("a.npy"), expected)
    np.testing.assert_array_equal(DiskArray.open_npy(Path("a.npy"))[1:9], expected[1:])


def test_threads_take_only_a_few_items_ahead():
    items = iter(range(100))
    results = map_in_order(str, items, 3)
    assert [next(results), next(results), next(items)] == ["0", "1", 5]


def test_time_left_counts_only_this_runs_work(monkeypatch, caplog):
    caplog.set_level("INFO", "rnnlm_jax")
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 10, 60]).__next__))
    with progress.ProgressBar("sorting", 100, done=50) as bar:
        bar.advance(4)
        bar.advance(6)
    assert caplog.messages == ["  sorting: 60%, 04:00 left"]
