import math
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig, Normalizer, Vocabulary
from rnnlm_jax.hypotheses.formats.lines import gathered
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.neural.attention.model import AttentionModel
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.decoder import Decoder, InSearch
from rnnlm_jax.translation.options import START_WEIGHTS, phrase_options
from tests.helpers import floored_scores, make_network, random_model, random_weights
from tests.slow_translation import (
    derivations,
    random_links,
    random_pairs,
    table_entries,
    table_of,
)

PAIRS = random_pairs(5, 14, 3, words=5)


def decoder_for(sentences, table, lm, beam=100, limit=6, max_options=20, added=None):
    options = phrase_options(Sentences.of(sentences), table, lm, max_options, limit)
    return Decoder(options, DecoderConfig(beam, limit, max_options), added)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return table_of(PAIRS, random_links(1, PAIRS), 2, "kneser_ney", tmp_path_factory.mktemp("phrases"))


def language_model(order):
    """It lacks the word t4."""
    Path("text").write_text("".join(" ".join(target) + "\n" for _, target in random_pairs(0, 40, 6, words=4)))
    return rnnlm_jax.train_ngram(DataConfig("text"), NgramConfig(order, "witten_bell"), "lm").model


@pytest.mark.parametrize(
    ("order", "limit", "with_network"), [(2, 0, 0), (3, 2, 0), (4, 3, 0), (2, 6, 0), (2, 3, 1)]
)
def test_a_wide_beam_equals_exhaustive_search(order, limit, with_network, table):
    lm = language_model(order)
    generator = np.random.default_rng(order + limit)
    entries = table_entries(table)
    vector = generator.uniform(-0.3, 1, 15 + with_network)
    network = random_model("t0 t1 t3 t4 new")
    sentences = [
        ["s1"],
        ["s0", "s3", "s1"],
        ["s2", "new", "s4", "s4"],
        ["new", "t1", "s3", "other", "|||"],
        *(s for s, _ in PAIRS[:4]),
    ]
    added = InSearch("RNNLM0", network, 30_000, None) if with_network else None
    decoder = decoder_for(sentences, table, lm, 3000, limit, 100, added)
    weights = FeatureWeights(0.0, gathered(zip(decoder.names, vector.tolist(), strict=True)))
    lists = decoder.decode(weights, 30)
    for number, words in enumerate(sentences):
        best = {}
        for output, features in derivations(words, entries, limit):
            best[" ".join(output)] = max(best.get(" ".join(output), -math.inf), features @ vector[:14])
        for model, weight in zip(
            (lm, network), vector[14:] * [math.log(10), 1][: 1 + with_network], strict=False
        ):
            for text, score in floored_scores(model, best).items():
                best[text] += weight * score
        rows = lists.sentences == number
        texts, scores = list(lists.hypotheses.select(rows).texts()), lists.scores(weights)[rows]
        assert len(set(texts)) == len(texts)
        np.testing.assert_allclose(scores, sorted(best.values(), reverse=True)[:30], atol=1e-4)
        np.testing.assert_allclose(scores, [best[text] for text in texts], atol=1e-4)


def test_written_graphs_give_the_same_lists(table):
    sentences = [["s0", "s3", "|||", "s1", "s2", "s2", "s4"], [], ["<b>"]]
    Path("graphs").mkdir()
    decoder = decoder_for(sentences, table, language_model(3))
    lists = decoder.decode(START_WEIGHTS, 50, Path("graphs"))
    source = HypothesisReader(DecoderOutput(graphs="graphs", size=50))
    drawn = [
        entry for number, graph in source.graphs() for entry in source.draw(number, graph, FeatureWeights())
    ]
    assert [entry.sentence for entry in drawn] == lists.sentences.tolist() == [0] * 50 + [1, 2]
    np.testing.assert_allclose([entry.total for entry in drawn], lists.scores(START_WEIGHTS), atol=1e-4)
    np.testing.assert_allclose(
        NBest.of_entries(drawn).scores(START_WEIGHTS), [entry.total for entry in drawn], atol=1e-5
    )
    assert lists.best(START_WEIGHTS)[1:] == ["", "<b>"] and "|||" in drawn[0].text


@pytest.mark.parametrize("beam", [1, 3])
def test_a_narrow_beam_still_covers_every_word_of_a_long_sentence(beam, table):
    """These weights favour jumps, which is how a search paints itself into a corner."""
    words = [f"n{place}" if place % 3 else "s1" for place in range(2000)]
    weights = FeatureWeights(0.0, START_WEIGHTS.features | {"Distortion0": [-1.0]})
    lists = decoder_for([words], table, language_model(2), beam, 30).decode(weights, 2)
    copied = [word for word in next(lists.hypotheses.texts()).split() if word[0] == "n"]
    assert copied != sorted(copied, key=words.index) == [word for word in words if word != "s1"]


def test_a_sentences_list_does_not_depend_on_the_others(table):
    """Nor is the model's feature approximate, under a narrow beam and a short history."""
    sentences, network = [s for s, _ in random_pairs(3, 12, 25)] + [[]], random_model("t0 t1 t2 t3")
    lm, weights = language_model(3), FeatureWeights(0.0, START_WEIGHTS.features | {"RNNLM0": [1.0]})
    together, *alone = (
        decoder_for(text, table, lm, 4, added=InSearch("RNNLM0", network, 5, 2)).decode(weights, 3)
        for text in (sentences, *([words] for words in sentences))
    )
    texts = list(together.hypotheses.texts())
    assert texts == [text for lists in alone for text in lists.hypotheses.texts()]
    expected = floored_scores(network, texts)
    np.testing.assert_allclose(together.matrix()[:-1, -1], [expected[text] for text in texts[:-1]], atol=1e-4)


def test_an_attention_model_in_the_search_scores_each_sentence_given_its_own_source(table):
    sentences = [s for s, _ in random_pairs(3, 12, 9)]
    words = ["</s>", *(f"{side}{number}" for side in "st" for number in range(4))]
    network = replace(
        make_network((4, 5), 8, name="attention", tied=True), vocabulary=Vocabulary(words, [1] * 9)
    )
    model = AttentionModel(network, Normalizer(), None, jax.tree.map(np.asarray, random_weights(network)))
    weights = FeatureWeights(0.0, START_WEIGHTS.features | {"AttentionTM0": [1.0]})
    added = InSearch("AttentionTM0", model, 5, None)
    lists = decoder_for(sentences, table, language_model(3), 4, added=added).decode(weights, 3)
    sources = [" ".join(sentences[number]) for number in lists.sentences]
    np.testing.assert_allclose(
        lists.matrix()[:, -1], model.score_pairs(sources, list(lists.hypotheses)), atol=1e-3
    )
