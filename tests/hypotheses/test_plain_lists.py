"""Lists without a toolkit's layout: JSON, so many lines for each sentence, and Python's lists."""

import json

import pytest

import rnnlm_jax
from rnnlm_jax import DecoderOutput, UserError
from rnnlm_jax.hypotheses.reader import HypothesisReader
from tests.helpers import bigram_arpa, write_files

SCORED = [[("b a", -1.0), ("a b", -1.5)], [("a", -2.0), ("", -2.5)]]
TEXTS = [[text for text, _ in ranked] for ranked in SCORED]
OBJECTS = [[{"score": score, "text": text} for text, score in ranked] for ranked in SCORED]
WITH_SCORES = [(at, *pair) for at, ranked in enumerate(SCORED) for pair in ranked]
BY_RANK = [(at, text, -rank) for at, ranked in enumerate(TEXTS) for rank, text in enumerate(ranked)]


def read(*nbest, size=None):
    reader = HypothesisReader(DecoderOutput(list(nbest), size=size).with_files())
    return [(entry.sentence, entry.text, entry.total) for entry in reader.lists()]


@pytest.mark.parametrize(
    ("content", "size", "expected"),
    [
        (
            json.dumps(
                {f"utt{at}": {"hyp_10": b, "hyp_9": a, "ref": "x"} for at, (a, b) in enumerate(OBJECTS)},
                indent=1,
            ),
            None,
            WITH_SCORES,
        ),
        (json.dumps(OBJECTS), None, WITH_SCORES),
        (json.dumps(TEXTS, indent=2), None, BY_RANK),
        (json.dumps(dict(enumerate(SCORED))), None, WITH_SCORES),
        (
            "\n\n".join(json.dumps({"id": at, "nbest": one}) for at, one in enumerate(OBJECTS)),
            None,
            WITH_SCORES,
        ),
        (
            "\n".join(json.dumps({"hyps": [a, b], "scores": [x, y]}) for (a, x), (b, y) in SCORED),
            None,
            WITH_SCORES,
        ),
        ("b a\t-1\na b\t-1.5\n\na\t-2\n\t-2.5\n", 2, WITH_SCORES),
        ("-1\tb a\n-1.5\ta b\n-2\ta\n-2.5\t\n", 2, WITH_SCORES),
        ("b a\na b\na\n\n", 2, BY_RANK),
        ("b a\na b\n\na\nb\n\n", 2, [*BY_RANK[:3], (1, "b", -1)]),
        ("b a\n\na\nb\n", 2, [(0, "b a", 0), (0, "", -1), (1, "a", 0), (1, "b", -1)]),
    ],
)
def test_each_layout_gives_its_hypotheses(content, size, expected):
    write_files(clean=content, windows="\ufeff" + content.replace("\n", "\r\n"))
    assert read("clean", size=size) == read("windows", size=size) == expected


def test_pythons_lists():
    assert read(*TEXTS) == read(*TEXTS, size=2) == read([*TEXTS[0], *TEXTS[1]], size=2) == BY_RANK
    assert read(*TEXTS[0], *TEXTS[1], size=2) == BY_RANK and read(*SCORED) == WITH_SCORES


@pytest.mark.parametrize(
    ("content", "size", "message"),
    [
        ("a b\nb a\n", None, "size=N"),
        ("a b\nb a\na\n", 2, "3 hypotheses, no multiple"),
        ("a\n\n\nb\na\nb\n", 2, "line 2: this empty line"),
        ("a\t-1\nb\t-2\nc\t-3\nd\n", 2, "line 4"),
        ("a\t1\nb\t2\n", 2, "as costs do"),
        ('{"hyps": ["a"]}\n{"hyps": ["a"}', None, "line 2"),
        ('{"hyps": ["a"]}\n{"hyps": []}', None, "line 2, sentence 1: it has no list"),
        ('{"u1": [["a", NaN]]}', None, "sentence u1: the score nan is not finite"),
        ('{"u1": [["a", -1], "b"]}', None, "only some"),
    ],
)
def test_a_bad_list_is_named(content, size, message):
    write_files(bad=content)
    with pytest.raises(UserError, match=message):
        read("bad", size=size)


def test_a_list_without_scores_is_tuned_and_its_utterances_find_their_references():
    lists = {f"utt{at}": ["b a b a", "a b a b"] for at in range(4)}
    write_files(
        lm=bigram_arpa("a", "b"),
        lists_json=json.dumps(lists),
        refs="".join(f"{name} a b a b\n" for name in lists),
    )
    output = DecoderOutput(["lists.json"])
    tuned = rnnlm_jax.tune(output, ["refs"], lms=["lm"])
    result = rnnlm_jax.rescore(output, lms=["lm"], weights=tuned.folder, refs=["refs"])
    assert (result.wer_before, result.wer) == (50, 0)
