import jax
import numpy as np
import pytest

from rnnlm_jax.lm.prefix_trees import prefix_tree
from rnnlm_jax.neural.model import NeuralModel, scoring_placement
from rnnlm_jax.neural.scorer import joined
from rnnlm_jax.neural.tree_order import order_tree
from rnnlm_jax.text.normalizer import Normalizer
from tests.helpers import make_network, random_weights
from tests.slow_networks import slow_log10_probs


@pytest.mark.parametrize(("devices", "call_tokens"), [(1, 24), (2, 4)])
def test_trees_that_go_round_the_buffer_of_states_score_as_whole_sentences(devices, call_tokens):
    network = make_network((1, 2, 3), state="carry", maxent_size=500, maxent_order=3)
    weights = jax.tree.map(lambda leaf: leaf / 2, random_weights(network))
    placement = scoring_placement(network, jax.devices()[:devices])
    model = NeuralModel(network, Normalizer(), placement.put(weights), placement)
    model = model.for_short_texts(model.weights, placement, call_tokens)
    contexts = [np.array(ids, np.int32) for ids in ([], [3, 0], [5, 1, 4, 0])]
    roots = joined([model.score_block(model.initial_context(1), ids)[0] for ids in contexts])

    generator = np.random.default_rng(0)
    for count in (1, 7, 24, 60):
        sentences = [
            np.append(generator.choice([-1, 1, 2, 4], size), 0) for size in generator.integers(9, size=count)
        ]
        sentence_roots = generator.integers(-len(contexts), 0, count)
        words, parents, nodes = prefix_tree(
            np.concatenate(sentences), np.array(list(map(len, sentences))), sentence_roots
        )
        expected = [
            slow_log10_probs(network, weights, np.append(contexts[root], ids))[-len(ids) :]
            for root, ids in zip(sentence_roots, sentences, strict=True)
        ]
        log10_probs = model.log10_probs_in_tree(words, parents, roots)[nodes]
        np.testing.assert_allclose(log10_probs, np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize(("seed", "group"), [(0, 1), (1, 1), (2, 4), (3, 4)])
def test_each_step_finds_its_parents_state_and_wide_levels_need_no_padding(seed, group):
    generator, batch, call_tokens = np.random.default_rng(seed), 16, 64
    lengths, roots = generator.integers(6, 9, 900), generator.integers(-3, 0, 900)
    ids = generator.zipf(1.5, lengths.sum()).clip(max=500)
    words, parents, nodes = prefix_tree(ids, lengths, roots)
    node_roots = np.empty(len(words), int)
    node_roots[nodes] = roots.repeat(lengths)
    histories = np.zeros((3, 1), np.int32)
    tree = order_tree(make_network((2,)), words, parents, histories, batch, call_tokens, node_roots, group)

    # A state is the path that led to it.
    buffer, states = {root % tree.buffer_rows: (root,) for root in range(-3, 0)}, []
    for inputs, rows in zip(tree.inputs, tree.parent_rows, strict=True):
        after = [(*buffer.get(row, ()), word) for row, word in zip(rows, inputs, strict=True)]
        buffer |= {(len(states) + index) % tree.buffer_rows: path for index, path in enumerate(after)}
        states += after
    for root, path in zip(roots, np.split(nodes, lengths.cumsum()[:-1]), strict=True):
        assert states[tree.positions[path[-1]]] == (root, 0, *words[path[:-1]])

    assert [node for call in tree.calls for node in range(call.start, call.stop)] == list(range(len(words)))
    for positions in map(tree.positions.__getitem__, tree.calls):
        assert max(len(positions), positions[-1] + 1 - positions[0] // batch * batch) <= call_tokens
    assert len({*zip(tree.positions // group, node_roots, strict=True)}) == len({*tree.positions // group})
    assert tree.inputs.size < len(set(tree.positions)) + 4 * batch < len(words)
