from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from nltk.translate.phrase_based import phrase_extraction

from rnnlm_jax import UserError
from rnnlm_jax.translation import options, phrase_numbers, phrase_runs, phrase_scoring
from rnnlm_jax.translation.moses_tables import read_tables, write_tables
from rnnlm_jax.translation.phrase_table import PhraseTable
from tests.helpers import Stopped, stopping
from tests.slow_translation import (
    phrase_scores,
    random_links,
    random_pairs,
    table_entries,
    table_of,
)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(phrase_runs, "_BLOCK_SPANS", 150)
    monkeypatch.setattr(phrase_numbers, "_PIECE_TOKENS", 30)
    monkeypatch.setattr(phrase_scoring, "_PIECE_OCCURRENCES", 16)
    monkeypatch.setattr(phrase_scoring, "_PIECES_PER_CHECKPOINT", 2)


def assert_same(entries, expected):
    assert entries.keys() == expected.keys()
    np.testing.assert_allclose([entries[key] for key in expected], list(expected.values()), rtol=1e-5)


@pytest.mark.parametrize("max_length", [1, 3, 7])
def test_every_pair_has_the_scores_of_the_definition(max_length):
    pairs = random_pairs(max_length, 40, 6, words=4)
    links = random_links(0, pairs)
    assert_same(table_entries(table_of(pairs, links, max_length)), phrase_scores(pairs, links, max_length))


@pytest.mark.parametrize("seed", range(4))
def test_a_table_built_in_pieces_is_the_same(seed, request):
    pairs = random_pairs(seed, 60, 8, words=3 + 4 * seed)
    links = random_links(seed, pairs)
    # Whole blocks have no phrase.
    links[10:30] = [set()] * 20
    whole = table_of(pairs, links, 2 + seed, "kneser_ney")
    request.getfixturevalue("small_pieces")
    pieced = table_of(pairs, links, 2 + seed, "kneser_ney", Path("pieced"))
    assert len(list(Path("pieced/work").glob("*-keys.npy"))) > 5
    assert list(table_entries(pieced)) == list(table_entries(whole))
    assert_same(table_entries(pieced), table_entries(whole))


@pytest.mark.parametrize(
    ("owner", "name", "calls"),
    [
        (phrase_runs, "number_phrases", 1),
        (phrase_runs.RunWriter, "_write_run", 5),
        (phrase_scoring, "_scored", 7),
    ],
)
def test_building_goes_on_after_a_stop(owner, name, calls, small_pieces, monkeypatch):
    pairs = random_pairs(0, 60, 8)
    links = random_links(0, pairs)
    with stopping(monkeypatch, owner, name) as all_calls:
        expected = table_entries(table_of(pairs, links, 3))
    with stopping(monkeypatch, owner, name, after=calls), pytest.raises(Stopped):
        table_of(pairs, links, 3, folder=Path("stopped"))
    with stopping(monkeypatch, owner, name) as later_calls:
        assert table_entries(table_of(pairs, links, 3, folder=Path("stopped"))) == expected
    assert 0 < len(later_calls) < len(all_calls)


def test_links_that_allow_no_phrase_are_refused():
    with pytest.raises(UserError, match="allows no phrase pair"):
        table_of([(["a", "b"], ["x"])], [{(0, 0), (1, 0)}], 1)


def test_the_contenders_hold_each_phrases_best():
    generator = np.random.default_rng(0)
    ends = generator.integers(0, 40, 50).cumsum()
    firsts, scores = np.append(0, ends[:-1]), generator.integers(0, 30, ends[-1]).astype(np.float32)
    rows = options._contenders(scores, firsts, ends, 4).tolist()
    best = [
        row for span in map(range, firsts, ends) for row in sorted(span, key=lambda row: -scores[row])[:4]
    ]
    assert set(best) <= set(rows) and len(rows) < len(scores) / 2 and rows == sorted(rows)


def test_the_textbooks_pairs_are_nltks():
    texts = (
        "michael assumes that he will stay in the house",
        "michael geht davon aus , dass er im haus bleibt",
    )
    links = {(0, 0), (1, 1), (1, 2), (1, 3), (2, 5), (3, 6), (4, 9), (5, 9), (6, 7), (7, 7), (8, 8)}
    entries = table_entries(table_of([tuple(map(str.split, texts))], [links], 10))
    assert len(entries) == 24 and set(entries) == {
        entry[2:] for entry in phrase_extraction(*texts, list(links))
    }


def test_smoothing_by_hand():
    pairs = [(["a"], ["x"])] * 2 + [(["a"], ["y"]), (["b"], ["y"])]
    entries = table_entries(table_of(pairs, [{(0, 0)}] * 4, smoothing="kneser_ney"))
    # The discount is 2 / (2 + 2 * 1). Of the three pairs, x is in one and y in two.
    assert [entries[pair][2] for pair in (("a", "x"), ("a", "y"), ("b", "y"))] == pytest.approx(
        [(1.5 + 1 / 3) / 3, (0.5 + 2 / 3) / 3, 0.5 + 0.5 * 2 / 3]
    )


def test_a_table_survives_both_formats_with_any_words():
    odd = {"s0": "|||", "s1": "a|b", "t0": "<b>", "t1": "|||", "t2": "año\xa0%s"}
    pairs = [
        tuple([odd.get(word, word) for word in side] for side in pair) for pair in random_pairs(0, 30, 4)
    ]
    table = table_of(pairs, random_links(0, pairs))
    table.save(Path())
    assert table_entries(PhraseTable.load(Path())) == table_entries(table)
    write_tables(table, Path("table.gz"), Path("reordering"))
    lines = Path("reordering").read_text().splitlines()
    assert Counter(line.count("|") for line in lines) == {6: len(table.sources)}
    Path("reordering").write_text("\n".join(lines[::-1]))
    assert_same(
        table_entries(read_tables(Path("table.gz"), Path("reordering"), "utf-8", True)), table_entries(table)
    )


def test_mosess_own_lines_are_read(caplog):
    lines = "\ufeffla casa ||| the house ||| 0.5 0.25 1 1e-2 ||| 0-0 1-1 ||| 2 1 1 ||| |||\r\n\r\n"
    lines += "&#124;\t|||  &#124; ||| 1 1 1 0 2.718"
    Path("table").write_bytes(lines.encode())
    Path("reordering").write_text(
        "la casa ||| the house ||| .6 .2 .2 .1 .1 .8\nother ||| x ||| 1 1 1 1 1 1\n"
    )
    entries = table_entries(read_tables(Path("table"), Path("reordering"), "utf-8", False))
    expected = {
        ("la casa", "the house"): [0.5, 0.25, 1, 0.01, 0.6, 0.2, 0.2, 0.1, 0.1, 0.8],
        ("&#124;", "&#124;"): [1, 1, 1, np.exp(-100), *[1] * 6],
    }
    assert_same(entries, expected)
    assert "lacks 1 of the 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "holds no phrase pairs"),
        ("a ||| b ||| 1 1 1 1\na b\n", "line 2: expected SOURCE"),
        ("a |||  ||| 1 1 1 1", "expected SOURCE"),
        ("a ||| b ||| 1 1", "expected 4 probabilities"),
        ("a ||| b ||| -1 -2 -1 -1", "expected 4 probabilities"),
        ("a ||| b ||| 0-0 ||| 1 1 1 1", "is not a number"),
    ],
)
def test_a_bad_table_is_explained(text, message):
    Path("table").write_text(text)
    with pytest.raises(UserError, match=message):
        read_tables(Path("table"), None, "utf-8", True)
