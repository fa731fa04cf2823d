import math
from collections import Counter
from itertools import combinations, pairwise, product
from pathlib import Path

import numpy as np
import pytest
from nltk.translate import AlignedSent, IBMModel1

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig
from rnnlm_jax.experiment.systems import model_scores
from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import DecoderConfig, TupleConfig
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.tuple_model import TupleModel, learn_tuple_model
from rnnlm_jax.translation.tuples import cut_tuples, tuple_names
from tests.helpers import floored_scores
from tests.slow_translation import as_links, bitext_of, random_links, random_pairs, table_entries


def learned(pairs, links, tags=None, **settings):
    bitext = bitext_of(pairs)
    return learn_tuple_model(
        bitext, Sentences.of(tags) if tags else None, as_links(bitext, links), TupleConfig(**settings), 3
    )


def patterns_of(model):
    return {pair: math.log(scores[0]) for pair, scores in table_entries(model.patterns).items()}


def finest_cut(length, links, unfolds):
    """Of all ways to cut the target after a linked word, the one with most parts whose sources stay apart."""
    places = sorted({j + 1 for _, j in links})[:-1]
    for size in range(len(places), -1, -1):
        valid = []
        for cuts in combinations(places, size):
            parts = [(a, b, [i for i, j in links if a <= j < b]) for a, b in pairwise([0, *cuts, length])]
            ranges = [(min(linked), max(linked) + 1) for _, _, linked in parts]
            if all(a[1] <= b[0] for a, b in pairwise(sorted(ranges) if unfolds else ranges)):
                valid.append([(*source, a, b) for source, (a, b, _) in zip(ranges, parts, strict=True)])
        if valid:
            (unique,) = valid
            return unique


@pytest.mark.parametrize("unfolds", [False, True])
def test_tuples_are_the_unique_finest_cut(unfolds):
    pairs = random_pairs(1, 300, 8)
    bitext, links = bitext_of(pairs), random_links(2, pairs)
    spans, bounds = tuples = cut_tuples(bitext, as_links(bitext, links), unfolds)
    assert (np.sort(tuples.order()) if unfolds else tuples.order()).tolist() == list(
        range(len(bitext.source.ids))
    )
    for n, (source, target) in enumerate(pairs):
        left, right = bitext.source.bounds[n], bitext.target.bounds[n]
        sentence_spans = np.transpose(spans)[bounds[n] : bounds[n + 1]].tolist()
        with_target = [
            (s - left, s + a - left, t - right, t + b - right) for s, a, t, b in sentence_spans if b
        ]
        assert with_target == (
            finest_cut(len(target), links[n], unfolds) if links[n] else [(0, len(source), 0, len(target))]
        )
        assert all(a == 1 and left <= s < left + len(source) for s, a, _, b in sentence_spans if not b)


def test_an_example_by_hand():
    def split(*texts):
        return [text.split() for text in texts]

    pairs = [split("pues una casa de color blanco ya", "a white house now !")] * 2 + [
        split("casa de", "house")
    ]
    links = [{(1, 0), (5, 1), (2, 2), (6, 3)}] * 2 + [{(0, 0)}]
    model, text = learned(pairs, links, max_pattern=1)
    assert next(text.texts()) == "pues| una|a casa_de_color_blanco|white_house ya|now_!"
    assert ("blanco", "white") in table_entries(model.table) and not patterns_of(model)
    tags = split("C D N P N A R", "C N N P N A R", "N P", "N P N A")
    model, text = learned([*pairs, split("x x x x", "y")], [*links, {(0, 0)}], tags)
    assert next(text.texts()) == "pues| una|a de| color| blanco|white casa|house ya|now_!"
    assert patterns_of(model) == {("N P N A", "1 2 3 0"): pytest.approx(2 / 3)}
    assert not patterns_of(learned(pairs, links, tags[:3], max_pattern=3)[0])


def test_different_tuples_have_different_names():
    sides = [[], ["a"], ["a", "b"], ["a_b"], ["a\\", "b"], ["a|"], ["|a"], ["_"], ["|||"]]
    names = tuple_names(bitext_of(list(product(sides, sides))))
    assert len(set(names)) == len(sides) ** 2 and not any(" " in name for name in names)


def test_the_lexicon_scores_are_those_of_nltks_ibm_1():
    pairs = random_pairs(4, 30, 4, repeats=False)
    table = learned(pairs, random_links(1, pairs))[0].table
    for column, turn in enumerate((slice(None, None, -1), slice(None))):
        lexicon = IBMModel1([AlignedSent(*pair[turn]) for pair in pairs], 3).translation_table
        for pair, scores in table_entries(table).items():
            observed, hidden = (text.split() for text in pair[turn])
            expected = math.prod(
                np.mean([lexicon[word][other] for other in (None, *hidden)]) for word in observed
            )
            assert scores[column] == pytest.approx(expected, rel=1e-4)


def orders_of(tags, patterns, covered=frozenset()):
    """Every way through the graph, whose nodes are the covered words."""
    if len(covered) == len(tags):
        yield []
        return
    next_words = {len(covered)} if covered == set(range(len(covered))) else set()
    for (pattern_tags, places), start in product(patterns, range(len(tags))):
        order = [*range(start), *(start + int(place) for place in places.split())]
        if (
            tags[start:][: len(pattern_tags.split())] == pattern_tags.split()
            and set(order[: len(covered)]) == covered
        ):
            next_words |= set(order[max(len(covered), start) : len(covered) + 1])
    for word in next_words:
        yield from ([word, *rest] for rest in orders_of(tags, patterns, covered | {word}))


def cuts_of(words, order, entries):
    """Every run of tuples along the `order`, with its lexicon scores and its copies."""
    if not order:
        yield [], np.zeros(3)
    for length in range(1, len(order) + 1):
        text = " ".join(words[place] for place in order[:length])
        options = [(pair, [*np.log(scores[:2]), 0]) for pair, scores in entries.items() if pair[0] == text]
        if not options and length == 1:
            options = [((text, text), [0, 0, -100])]
        if order[:length] == list(range(order[0], order[0] + length)):
            for pair, features in options:
                yield from (
                    ([pair, *rest], later + features)
                    for rest, later in cuts_of(words, order[length:], entries)
                )


def test_a_wide_beam_equals_exhaustive_search():
    pairs = random_pairs(7, 24, 4, words=7)
    generator = np.random.default_rng(0)
    links = [
        set(zip(generator.permutation(len(s)), generator.permutation(len(t)), strict=False)) for s, t in pairs
    ]
    model, text = learned(pairs, links, classes=2)
    model.save(Path("model"))
    model, entries, patterns = TupleModel.load(Path("model")), table_entries(model.table), patterns_of(model)
    lms = []
    for name, corpus in (("tuples", text), ("words", bitext_of(pairs).target)):
        corpus.write(Path(name))
        lms.append(rnnlm_jax.train_ngram(DataConfig(name), NgramConfig(3, "witten_bell"), f"lm-{name}").model)
    sentences = [["s1", "new", "s0"], *(source for source, _ in random_pairs(8, 10, 5, words=5))]
    tags = [
        [
            model.patterns.source.types[tag]
            for tag in model.classes[model.table.source.numbered(Sentences.of([words]))]
        ]
        for words in sentences
    ]
    decoder = Decoder(
        model.options(Sentences.of(sentences), None, *lms, 100), DecoderConfig(20_000, options=100)
    )
    vector = np.array([0.3, 0.5, -0.4, 1, 0.6, 0.2])
    weights = FeatureWeights(0.0, gathered(zip(decoder.names, vector.tolist(), strict=True)))
    lists, ways = decoder.decode(weights, 20), Counter()
    for number, words in enumerate(sentences):
        orders = list(orders_of(tags[number], patterns))
        ways[1 < len(orders) < math.factorial(len(words))] += 1
        derivations = [
            (" ".join(f"{s}|{t}".replace(" ", "_") for s, t in cut), " ".join(t for _, t in cut if t), values)
            for order in orders
            for cut, values in cuts_of(words, order, entries)
        ]
        scores = [floored_scores(lm, {row[side] for row in derivations}) for side, lm in enumerate(lms)]
        best = {}
        for names, output, (*lexicon, copies) in derivations:
            lm_scores = math.log(10) * scores[0][names], math.log(10) * scores[1][output]
            total = vector @ [*lexicon, -len(output.split()), copies, *lm_scores]
            best[output] = max(best.get(output, -math.inf), total)
        rows = lists.sentences == number
        np.testing.assert_allclose(
            lists.scores(weights)[rows], sorted(best.values(), reverse=True)[:20], atol=1e-4
        )
    assert ways[True] >= 3
    np.testing.assert_allclose(
        math.log(10) * model_scores(lists, lms[0], of_tuples=True), lists.matrix()[:, -2], rtol=1e-5
    )
