"""Each form of the word layer alone, on random classes, against a softmax for each token in turn."""

import jax
import numpy as np
import pytest
from scipy.special import log_softmax

import rnnlm_jax
from rnnlm_jax.neural.kernels import calls, loading
from rnnlm_jax.neural.matmul import EXACT
from rnnlm_jax.neural.output import full, tiled
from rnnlm_jax.neural.output.choice import make_word_layer
from rnnlm_jax.neural.output.compiled import CompiledWordLayer
from rnnlm_jax.neural.output.word_layer import Capacity, ExtraLogits, OutputTable
from rnnlm_jax.neural.sharding.row_split import even_split, split_rows
from tests.helpers import assert_trees_close, make_network, small_config


def slow_word_layer(classes, table, states, words, extra):
    """The log probabilities, and the gradients in the states, the extra logits and the table."""
    log_probs = np.zeros(len(words))
    grad_states, grad_extra, grad_rows, grad_bias = map(np.zeros_like, (states, extra.values, *table))
    for token in np.flatnonzero(words >= 0):
        members = np.flatnonzero(classes.of_word == classes.of_word[words[token]])
        places = extra.starts[token] + np.arange(len(members))
        within_class = log_softmax(
            table.rows[members] @ states[token] + table.bias[members] + extra.values[places]
        )
        log_probs[token] = within_class[members == words[token]].item()
        grad_logits = np.exp(within_class) - (members == words[token])
        grad_states[token] = grad_logits @ table.rows[members]
        grad_extra[places] += grad_logits
        grad_rows[members] += np.outer(grad_logits, states[token])
        grad_bias[members] += grad_logits
    return log_probs, grad_states, grad_extra, OutputTable(grad_rows, grad_bias)


def tiles_for(layer, words):
    classes = layer.classes.of_word[words[words >= 0]]
    return layer.tiles_for(np.bincount(classes, minlength=len(layer.classes))[None])


def check_against_the_slow_layer(layer, words, generator):
    size, hidden = len(layer.classes.of_word), int(generator.integers(1, 9))
    table = OutputTable(generator.normal(size=(size, hidden)), generator.normal(size=size))
    states, spacing = generator.normal(size=(len(words), hidden)), size + 16
    extra = ExtraLogits(
        generator.normal(size=(len(words) + 2) * spacing),
        spacing * np.arange(1, len(words) + 1, dtype=np.int32),
    )
    capacity = Capacity(tiles_for(layer, words))

    def fast(table, states, words, extra):
        inputs = (table, states, layer.targets(layer.index, words, capacity), extra)
        return layer.log_probs(*inputs), *layer.gradients(*inputs)

    with jax.enable_x64():
        log_probs, word_loss, grad_table = jax.jit(fast)(table, states, words, extra)
    expected = slow_word_layer(layer.classes, table, states, words, extra)
    assert_trees_close((log_probs, *word_loss[1:], grad_table), expected, 1e-10)
    assert float(word_loss.loss) == pytest.approx(-expected[0].sum())


@pytest.mark.parametrize(
    ("seed", "targets"),
    list(enumerate(["random", "random", "random", "the rarest word", "padding", "one token"])),
)
def test_tiles_are_exact_however_unusual_the_step(seed, targets, monkeypatch):
    generator = np.random.default_rng(seed)
    monkeypatch.setattr(tiled, "TILE", tiled.TileShape(*map(int, generator.integers(1, 9, 3))))
    network = make_network((*generator.choice([1, 1, 2, 5, 8, 30], 9), 40))
    size, counts = len(network.vocabulary), network.vocabulary.counts
    layer = tiled.TiledWordLayer(network.classes, even_split(size, 1), EXACT, counts, 60)
    words = {
        "random": generator.integers(-1, size, 60),
        "the rarest word": np.full(600, size - 1),
        "padding": np.full(60, -1),
        "one token": np.array([size - 1]),
    }[targets]
    if targets == "the rarest word":
        assert tiles_for(layer, words) > tiles_for(layer, words[:1])
    check_against_the_slow_layer(layer, words, generator)


@pytest.mark.parametrize("tokens", [1, 7, 23])
def test_a_full_softmax_is_the_same_in_any_number_of_chunks(tokens, monkeypatch):
    monkeypatch.setattr(full, "_LEAST_CHUNK", 7)
    generator = np.random.default_rng(tokens)
    layer = full.FullSoftmax(make_network((30,)).classes, even_split(30, 1), EXACT, most_logits=1)
    check_against_the_slow_layer(layer, generator.integers(-1, 30, tokens), generator)


def test_devices_get_whole_classes_and_like_shares_of_the_rows_and_the_tokens():
    network = make_network((1, 1, 1, *range(2, 100)))
    classes, counts = network.classes, network.vocabulary.counts
    split = split_rows(classes, counts, 2048, 3)
    assert (split.owner == split.owner[classes.bounds[classes.of_word]]).all()
    assert split.rows < 1.11 * len(counts) / 3
    assert np.bincount(split.owner, counts).max() < 0.45 * counts.sum()
    assert (np.diff(split.class_bounds(classes)).sum(axis=0) == np.diff(classes.bounds)).all()


@pytest.mark.parametrize(
    ("platform", "setting", "kind"),
    [
        ("cpu", "auto", CompiledWordLayer),
        ("cpu", "auto", CompiledWordLayer),
        ("cpu", "batched", tiled.TiledWordLayer),
        ("gpu", "auto", tiled.TiledWordLayer),
        ("tpu", "auto", tiled.TiledWordLayer),
    ],
)
def test_the_kernels_are_the_default_on_a_cpu_and_run_nowhere_else(platform, setting, kind):
    network = make_network()
    layer = make_word_layer(network, even_split(len(network.vocabulary), 1), 32, platform, setting)
    assert type(layer) is kind and layer.matmul.kernel == (kind is CompiledWordLayer)


def test_training_without_the_kernels_gives_the_same_model(trained, texts, monkeypatch):
    monkeypatch.setattr(loading, "available", lambda: False)
    monkeypatch.setattr(calls, "run_kernel", lambda *_, **__: pytest.fail("A kernel was called."))
    result = rnnlm_jax.train(small_config(texts), "run")
    assert result.valid.perplexity == pytest.approx(trained.valid.perplexity, rel=1e-4)
