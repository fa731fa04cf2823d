import math
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DataConfig, DecoderOutput, NgramConfig
from rnnlm_jax.rescoring.lines import gathered
from rnnlm_jax.rescoring.sources import Source
from rnnlm_jax.rescoring.weights import Weights
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import DecoderConfig, PhraseConfig
from rnnlm_jax.translation.decoder import Decoder
from rnnlm_jax.translation.extraction import extract_phrases
from rnnlm_jax.translation.options import NAMES, START_WEIGHTS
from tests.slow_translation import as_links, bitext_of, derivations, random_links, random_pairs, table_entries

PAIRS = random_pairs(5, 14, 3, words=5)


@pytest.fixture(scope="module")
def table():
    return extract_phrases(
        bitext_of(PAIRS), as_links(bitext_of(PAIRS), random_links(1, PAIRS)), PhraseConfig(2)
    )


def language_model(order):
    """It lacks the word t4."""
    Path("text").write_text("".join(" ".join(target) + "\n" for _, target in random_pairs(0, 40, 6, words=4)))
    return rnnlm_jax.train_ngram(DataConfig("text"), NgramConfig(order, "witten_bell"), "lm").model


@pytest.mark.parametrize(("order", "limit"), [(2, 0), (3, 2), (4, 3), (2, 6)])
def test_a_wide_beam_equals_exhaustive_search(order, limit, table):
    lm, generator = language_model(order), np.random.default_rng(order + limit)
    entries, vector = table_entries(table), generator.uniform(-0.3, 1, len(NAMES))
    sentences = [
        ["s1"],
        ["s0", "s3", "s1"],
        ["s2", "new", "s4", "s4"],
        ["new", "t1", "s3", "other", "|||"],
        *(s for s, _ in PAIRS[:4]),
    ]
    decoder = Decoder(Sentences.of(sentences), table, lm, DecoderConfig(3000, limit, 100))
    weights = Weights(0.0, gathered(zip(NAMES, vector.tolist(), strict=True)))
    lists = decoder.decode(weights, 30)
    for number, words in enumerate(sentences):
        best = {}
        for output, features in derivations(words, entries, limit):
            best[" ".join(output)] = max(best.get(" ".join(output), -math.inf), features @ vector[:-1])
        for text, entry in zip(list(best), rnnlm_jax.score(lm, list(best)), strict=True):
            best[text] += vector[-1] * math.log(10) * np.where(entry.oov, -10, entry.log10_probs).sum()
        own = lists.sentences == number
        texts, scores = list(lists.hypotheses.select(own).texts()), lists.scores(weights)[own]
        assert len(set(texts)) == len(texts)
        np.testing.assert_allclose(scores, sorted(best.values(), reverse=True)[:30], atol=1e-4)
        np.testing.assert_allclose(scores, [best[text] for text in texts], atol=1e-4)


def test_written_graphs_give_the_same_lists(table):
    sentences = [["s0", "s3", "|||", "s1", "s2", "s2", "s4"], [], ["<b>"]]
    Path("graphs").mkdir()
    decoder = Decoder(Sentences.of(sentences), table, language_model(3), DecoderConfig())
    lists = decoder.decode(START_WEIGHTS, 50, Path("graphs"))
    source = Source(DecoderOutput(graphs="graphs", size=50))
    drawn = [one for number, graph in source.graphs() for one in source.draw(number, graph, Weights())]
    assert [one.sentence for one in drawn] == lists.sentences.tolist() == [0] * 50 + [1, 2]
    np.testing.assert_allclose([one.total for one in drawn], lists.scores(START_WEIGHTS), atol=1e-4)
    np.testing.assert_allclose(
        [START_WEIGHTS.score(one) for one in drawn], [one.total for one in drawn], atol=1e-5
    )
    assert list(lists.best(START_WEIGHTS).texts())[1:] == ["", "<b>"] and "&#124;" * 3 in drawn[0].text


@pytest.mark.parametrize("beam", [1, 3])
def test_a_narrow_beam_still_covers_every_word_of_a_long_sentence(beam, table):
    """These weights favour jumps, which is how a search paints itself into a corner."""
    words = [f"n{place}" if place % 3 else "s1" for place in range(2000)]
    weights = Weights(0.0, START_WEIGHTS.features | {"Distortion0": [-1.0]})
    lists = Decoder(Sentences.of([words]), table, language_model(2), DecoderConfig(beam, 30)).decode(
        weights, 2
    )
    copied = [word for word in next(lists.hypotheses.texts()).split() if word[0] == "n"]
    assert copied != sorted(copied, key=words.index) == [word for word in words if word != "s1"]
