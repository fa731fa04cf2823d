import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rnnlm_jax.training.step.regularizers import Regularizers, dropout
from tests.helpers import make_network

SEEDS = jnp.array([5, 6], jnp.uint32)


def correlation(mask, other):
    return abs(np.corrcoef(np.ravel(mask), np.ravel(other))[0, 1])


def test_dropout_keeps_the_mean_and_draws_independent_masks():
    numbers = jnp.arange(100_000, dtype=jnp.uint32).reshape(500, 200)
    first, second = (np.array(dropout(jnp.ones((500, 200)), 0.3, seed, numbers)) for seed in SEEDS)
    assert np.unique(first) == pytest.approx([0, 1 / 0.7])
    assert first.mean() == pytest.approx(1, abs=0.01)
    for pair in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert correlation(*pair) < 0.015


@pytest.mark.parametrize("variational", [False, True])
def test_only_variational_masks_hold_across_time(variational):
    regularizers, ones = Regularizers(100, 0.4, 0.4, variational), jnp.ones((2, 100, 200))
    inputs, outputs = (
        regularizers.drop_inputs(ones, 0, 0, SEEDS, 0),
        regularizers.drop_outputs(ones, SEEDS, 0),
    )
    for mask in map(np.array, (inputs, outputs)):
        assert correlation(*mask) == pytest.approx(float(variational), abs=0.03)
        assert correlation(mask[0, 1:], mask[0, :-1]) < 0.03
    assert correlation(inputs, outputs) < 0.03


def test_a_word_is_dropped_whole_and_wherever_it_occurs():
    words = jnp.stack([jnp.arange(5000), jnp.arange(5000)[::-1]])
    mask = np.array(Regularizers(5000, word_dropout=0.2).drop_words(jnp.ones((2, 5000, 3)), words, SEEDS))
    assert (mask == mask[..., :1]).all() and (mask[0] == mask[1, ::-1]).all()
    assert (mask == 0).mean() == pytest.approx(0.2, abs=0.02)


def test_each_recurrent_matrix_and_nothing_else_loses_weights():
    network = make_network(name="lstm", hidden=64, layers=2, direction="both")
    ones = jax.tree.map(lambda leaf: np.ones(leaf.shape, np.float32), network.weight_shapes.body.cell)
    dropped = Regularizers(1, weight_dropout=0.5).drop_weights(network, ones, SEEDS)
    changed = [(path[-1].key, leaf) for path, leaf in jax.tree.leaves_with_path(dropped) if (leaf != 1).any()]
    assert [name for name, _ in changed] == ["kernel"] * 4
    masks = np.array([mask.ravel() for _, mask in changed])
    np.testing.assert_allclose(masks.mean(axis=1), 1, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(masks), np.eye(4), atol=0.03)
