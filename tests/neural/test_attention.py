"""The attention model's scores, gradients and search, against its word-by-word twin."""

import pickle
from functools import cache
from itertools import product

import jax
import numpy as np
import optax
import pytest

from rnnlm_jax import Normalizer, OptimizerConfig, UserError
from rnnlm_jax.neural.attention import model as attention_model
from rnnlm_jax.neural.attention.model import AttentionModel
from rnnlm_jax.text.packing import pack
from rnnlm_jax.text.pair_dataset import PairCorpus
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.training.epochs import PairEpoch
from tests.helpers import assert_trees_close, make_network, make_stepper, random_weights
from tests.slow_attention import slow_pair_log10_probs


@cache
def random_model(class_sizes=(1, 2, 5, 9), word_layer="auto", **options):
    network = make_network(class_sizes, 8, name="attention", tied=True, **options)
    weights = jax.tree.map(lambda leaf: 0.5 * np.asarray(leaf), random_weights(network))
    return AttentionModel(network, Normalizer(), None, weights, word_layer)


def random_lines(seed, count, longest, words=18):
    """`w17` is outside the vocabulary."""
    generator = np.random.default_rng(seed)
    lengths = generator.integers(longest + 1, size=count)
    return [" ".join(f"w{word}" for word in generator.integers(1, words, length)) for length in lengths]


def slow_log10_probs(model, source, hypothesis, weights=None):
    given, predicted = (model.vocabulary.ids_of(line.split()) for line in (source, hypothesis))
    sides = (predicted, given) if model.channel else (given, predicted)
    return slow_pair_log10_probs(model.network, weights or model.weights, *sides), [*sides[1], 0]


def slow_scores(model, sources, hypotheses):
    pairs = (slow_log10_probs(model, *pair) for pair in zip(sources, hypotheses, strict=True))
    return [np.where(np.equal(ids, -1), -10, np.maximum(values, -10)).sum() for values, ids in pairs]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"direction": "backward", "cell": "gru", "layers": 2},
        {"cell": "mingru", "class_sizes": (17,), "word_layer": "batched"},
    ],
)
def test_trees_and_packed_pairs_score_as_the_twin(options):
    model = random_model(**options)
    distinct = ["", *random_lines(0, 5, 12)]
    sources = [distinct[index] for index in np.random.default_rng(1).integers(6, size=150)]
    # Few words, so that many prefixes are shared.
    hypotheses = random_lines(2, 120, 5, 3) + random_lines(3, 30, 14)
    expected = slow_scores(model, sources, hypotheses)
    np.testing.assert_allclose(model.score_pairs(sources, hypotheses), expected, atol=1e-4)
    np.testing.assert_allclose(model.score_pairs(sources[-20:], hypotheses[-20:]), expected[-20:], atol=1e-4)


def test_a_channel_model_scores_the_source_given_the_hypothesis():
    sources, hypotheses = 10 * random_lines(0, 2, 9), random_lines(1, 20, 9)
    found = random_model(channel=True).score_pairs(sources, hypotheses)
    np.testing.assert_allclose(found, slow_scores(random_model(), hypotheses, sources), atol=1e-4)


def test_many_and_long_pairs_take_several_calls_and_encode_each_source_once(monkeypatch):
    model = random_model()
    distinct = [*dict.fromkeys(random_lines(0, 130, 50)), " ".join(["w3", "w4"] * 70)]
    sources = [source for source in distinct for _ in range(60)]
    hypotheses = [*random_lines(1, len(sources) - 1, 8), " ".join(["w5"] * 130)]
    encoded, encode = [], model._scorer.encoded
    monkeypatch.setattr(model._scorer, "encoded", lambda *args: encoded.append(len(args[1])) or encode(*args))
    in_trees = model.score_pairs(sources, hypotheses)
    assert (len(encoded) > 1, sum(encoded)) == (True, len(distinct))
    monkeypatch.setattr(attention_model, "_LEAST_HYPOTHESES", 1000)
    np.testing.assert_allclose(model.score_pairs(sources[4::5], hypotheses[4::5]), in_trees[4::5], atol=2e-4)
    some = slice(-1, None, -500)
    np.testing.assert_allclose(in_trees[some], slow_scores(model, sources[some], hypotheses[some]), atol=2e-4)


@pytest.mark.parametrize("options", [{}, {"cell": "mingru", "class_sizes": (17,), "word_layer": "batched"}])
def test_word_by_word_under_fixed_sources_it_scores_as_the_twin(options):
    model = random_model(**options)
    # More than one call encodes, and more than one batch holds.
    sources, hypotheses = random_lines(0, 300, 30), [line + " w2 w17 w3" for line in random_lines(1, 300, 2)]
    conditioned = model.conditioned_on(Sentences.of(map(str.split, sources)))
    ids = np.array([[*model.vocabulary.ids_of(line.split()[:3]), 0] for line in hypotheses])
    state, found = conditioned.sentence_start(), []
    for words in ids.T:
        found.append(conditioned.log10_probs_after(state, np.arange(300), words))
        state = conditioned.extend(state, words)
    for row in range(0, 300, 23):
        expected, known = (
            slow_log10_probs(model, sources[row], " ".join(hypotheses[row].split()[:3]))[0],
            ids[row] >= 0,
        )
        np.testing.assert_allclose(np.array(found)[known, row], expected[known], atol=1e-4)


def test_bad_pairs_are_refused():
    model = random_model()
    assert model.score_pairs([], []).shape == (0,)
    with pytest.raises(UserError, match="1 sources for 2 hypotheses"):
        model.score_pairs(["w1"], ["w1", "w2"])
    with pytest.raises(UserError, match="5,000 subwords"):
        model.score_pairs(["w1 " * 5000], ["w1"])


def test_a_pickle_scores_the_same():
    model, pair = random_model(), (["w1 w2"], ["w3"])
    assert pickle.loads(pickle.dumps(model)).score_pairs(*pair) == model.score_pairs(*pair)


def slow_beam_search(model, source, beam):
    words, limit = model.vocabulary.words[1:], 2 * len(source.split()) + 10
    step = -1 if model.direction == "backward" else 1

    def score(path, ends):
        values = slow_log10_probs(model, source, " ".join(path[::step]))[0]
        return values.sum() if ends else values[:-1].sum()

    paths, ended = [()], []
    while paths and len(ended) < beam:
        longer = [(*path, word) for path, word in product(paths, words) if len(path) < limit]
        longer = sorted(longer, key=lambda path: -score(path, False))[:beam]
        least = score(longer[-1], False) if len(longer) == beam else -np.inf
        ended += [path for path in paths if score(path, True) > least]
        paths = longer
    return " ".join(max(ended, key=lambda path: score(path, True) / (len(path) + 1))[::step])


@pytest.mark.parametrize("options", [{}, {"direction": "backward"}])
def test_beam_search_finds_what_its_twin_does(options):
    model = random_model((2, 2), **options)
    sources = ["w1 w2 w3", "w2", "w3 w3"]
    expected = [slow_beam_search(model, source, 4) for source in sources]
    assert any(expected)
    assert model.translate(["", *sources * 7], 4) == ["", *expected * 7]


@pytest.mark.parametrize("seed", range(5))
def test_packing_places_each_pair_once_and_wastes_little(seed):
    generator = np.random.default_rng(seed)
    lengths = generator.integers(1, 30, 2000)
    sizes = np.column_stack([lengths, (lengths + generator.integers(-3, 4, 2000)).clip(1)])
    packing = pack(sizes, [48, 48], generator)
    assert sorted(packing.order) == list(range(2000))
    used = np.add.reduceat(sizes[packing.order], packing.counts.cumsum() - packing.counts)
    assert used.max() <= 48 < used.mean() * 1.05
    assert len(pack(sizes, [48, 48]).counts) == len(packing.counts)


SOURCES, TARGETS = random_lines(0, 30, 9, 17), random_lines(1, 30, 9, 17)


def one_step(model, optimizer, devices=1, **train):
    """The weights after a step on all the pairs, and its loss."""
    stepper = make_stepper(
        model.network, optimizer, devices, window=12, max_source_length=11, streams=24, **train
    )
    pairs = PairCorpus(Bitext(*(Sentences.of(map(str.split, side)) for side in (SOURCES, TARGETS))))
    epoch = PairEpoch(pairs, stepper.batcher, (1, 0))
    assert epoch.steps == 1
    start = stepper.start(jax.tree.map(np.array, model.weights))
    state, (losses, _) = stepper.run(start, stepper.send(epoch.piece(0, 2)), 1, 1.0)
    return stepper.placement.fetch(state).weights, float(losses[0])


def slow_loss(model, weights):
    pairs = zip(SOURCES, TARGETS, strict=True)
    return -np.log(10) * sum(slow_log10_probs(model, *pair, weights)[0].sum() for pair in pairs)


@pytest.mark.parametrize("options", [{}, {"direction": "backward"}])
def test_a_step_has_the_twins_loss_and_follows_its_gradient(options):
    model = random_model(**options)
    before = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model.weights)
    after, loss = one_step(model, OptimizerConfig("sgd", 12.0 * 24, clip=None))
    assert loss == pytest.approx(slow_loss(model, before), rel=1e-5)
    for seed in range(3):
        direction = jax.tree.map(np.asarray, random_weights(model.network, seed + 1))
        moved = (
            jax.tree.map(lambda w, d, by=by: w + by * d.astype(float), before, direction)
            for by in (1e-6, -1e-6)
        )
        slope = np.subtract(*(slow_loss(model, weights) for weights in moved)) / 2e-6
        products = jax.tree.map(lambda old, new, d: np.vdot(old - new, d), before, after, direction)
        assert sum(jax.tree.leaves(products)) == pytest.approx(slope, rel=1e-3)


def test_devices_and_word_layers_agree_under_dropout():
    model, optimizer = random_model(), OptimizerConfig("sgd", 0.5)
    noise = {"dropout": 0.2, "input_dropout": 0.1, "word_dropout": 0.1, "weight_dropout": 0.2}
    expected = one_step(model, optimizer, fast=False, **noise)
    assert float(optax.tree.norm(optax.tree.sub(expected[0], model.weights))) > 0.1
    assert_trees_close(one_step(model, optimizer, 3, **noise), expected, 1e-4)
    assert_trees_close(one_step(model, optimizer, 2, word_layer="batched", **noise), expected, 1e-4)
