"""Recognisers' lists, error rates, and lattices written for HTK."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax import DecoderOutput, MetricOptions, NgramConfig, UserError
from rnnlm_jax.hypotheses.formats.graph_reader import read_graphs
from rnnlm_jax.hypotheses.weights import FeatureWeights
from rnnlm_jax.metrics.error_rates import error_rates

REFERENCES = ["utt-2 C D", "utt-9 UNUSED", "utt-1 A B C"]
ESPNET = {
    "logdir/output.1/1best_recog/text": "utt-1 A X C\n",
    "logdir/output.1/1best_recog/score": "utt-1 tensor(-1.5)\n",
    "logdir/output.1/2best_recog/text": "utt-1 A B C\n",
    "logdir/output.1/2best_recog/score": "utt-1 tensor(-2., device='cuda:0')\n",
    "logdir/output.2/1best_recog/text": "utt-2 \n",
    "logdir/output.2/1best_recog/score": "utt-2 -3\n",
    "logdir/output.2/2best_recog/text": "utt-2 C D E\n",
    "logdir/output.2/2best_recog/score": "utt-2 -4e0\n",
}
# At a scale of 1, the second of each would win.
KALDI = {
    "words_text": "utt-1-2 A B C\nutt-1-1 A X C\nutt-2-1\nutt-2-2 C D E\n",
    "lmwt.withlm": "utt-1-1 10\nutt-1-2 12\nutt-2-1 5\nutt-2-2 6\n",
    "acwt": "utt-1-1 100\nutt-1-2 90\nutt-2-1 50\nutt-2-2 45\n",
}


def folder_of(files, as_saved=str):
    for name, text in files.items():
        Path("lists", name).parent.mkdir(parents=True, exist_ok=True)
        Path("lists", name).write_bytes(as_saved(text).encode())
    return DecoderOutput(["lists"])


def from_windows(text):
    return "\ufeff" + text.replace(" ", " \t").replace("\n", "\r\n\r\n").rstrip()


@pytest.mark.parametrize("as_saved", [str, from_windows])
@pytest.mark.parametrize(
    "files", [ESPNET, KALDI, {f"archives.1/{name}": text for name, text in KALDI.items()}]
)
def test_a_recognisers_folder_to_error_rates(files, as_saved):
    first = rnnlm_jax.rescore(folder_of(files, as_saved), "first", refs=[REFERENCES])
    assert Path("first/best.text").read_text() == "utt-1 A X C\nutt-2 \n"
    assert (first.wer_before, first.wer, first.wer_oracle, first.cer_before) == (60, 60, 20, 50)
    assert first.edits == {"substitutions": 1, "insertions": 0, "deletions": 2}
    assert first.edits_oracle == {"substitutions": 0, "insertions": 1, "deletions": 0}

    lm = rnnlm_jax.train_ngram(rnnlm_jax.DataConfig(["A B C D E"]), NgramConfig(1, "witten_bell")).model
    tuned = rnnlm_jax.tune(
        DecoderOutput(["first"]), [REFERENCES], lms=[lm], config=rnnlm_jax.TuneConfig("wer")
    )
    after = rnnlm_jax.rescore(DecoderOutput(["lists"]), lms=[lm], weights=tuned.folder, refs=[REFERENCES])
    assert (tuned.wer_before, tuned.wer, tuned.wer_oracle, after.wer, after.cer) == (60, 20, 20, 20, 25)
    assert after.p_values is None
    # The same weights, from a file that does not say what they were tuned on.
    weights = "".join(f"{name} {weight}\n" for name, weight in tuned.weights.items())
    Path("weights").write_text(weights)
    after = rnnlm_jax.rescore(DecoderOutput(["lists"]), lms=[lm], weights="weights", refs=[REFERENCES])
    best, first = (after.folder / name for name in ("best.txt", "first.txt"))
    paired = rnnlm_jax.score_translations(best, [["A B C", "C D"]], baseline=first, metrics=["bleu", "wer"])
    assert after.p_values == paired.p_values


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (ESPNET | {"logdir/output.1/2best_recog/score": ""}, "score lacks 1 of"),
        (ESPNET | {"logdir/output.1/2best_recog/score": "utt-1 tensor(nan)"}, "line 1: the score nan"),
        (
            ESPNET | {f"logdir/output.3/1best_recog/{name}": "utt-1 1" for name in ("text", "score")},
            "in both",
        ),
        (KALDI | {"words_text": re.sub("[A-X]", "7", KALDI["words_text"])}, "int2sym"),
        ({name: KALDI[name] for name in ("words_text", "acwt")}, "Add one named lmwt.withlm"),
        (dict.fromkeys(KALDI, "utt 1.5"), "UTTERANCE-RANK"),
    ],
)
def test_damaged_folders(files, message):
    with pytest.raises(UserError, match=message):
        rnnlm_jax.rescore(folder_of(files))


def test_real_espnet_lists(real_data, command, result_of):
    folder = real_data / "espnet-librispeech"
    printed = command(f"rescore nbest={folder}/dev_other refs={folder}/dev_other.text out=dev")
    assert "20.41 before, 20.41 after, 16.10 for the oracle" in printed
    assert (result_of("dev")["sentences"], result_of("dev")["hypotheses"]) == (716, 7160)


def test_an_experiment_takes_a_recognisers_folder(command, result_of):
    folder_of(ESPNET)
    Path("train.en").write_text("A B C\nC D\n" * 10)
    Path("dev.en").write_text("utt-2 C D\nutt-1 A B C\n")
    texts = (
        "parallel.train=train parallel.dev=dev parallel.test=dev target=en nbest.dev=lists nbest.test=lists"
    )
    small = "orders=[2] model.hidden=4 train.max_steps=1"
    command(f"experiment {texts} {small} lm_feature=none tune.objective=wer out=run")
    assert result_of("run")["rows"][0]["test_wer"] <= 40


@cache
def slow_distance(one, other):
    if not one or not other:
        return len(one) + len(other)
    swapped = slow_distance(one[1:], other[1:]) + (one[0] != other[0])
    return min(swapped, slow_distance(one[1:], other) + 1, slow_distance(one, other[1:]) + 1)


def test_error_rates_equal_the_recursion():
    generator = np.random.default_rng(0)
    truths, *lists = (
        [" ".join(generator.choice(["a", "bc", "d"], n)) for n in generator.integers(0, 7, 30)]
        for _ in range(4)
    )
    rates = error_rates(
        [truths], MetricOptions(), lists[0], lists[1], [pair for one in lists for pair in enumerate(one)]
    )
    errors = np.array(
        [
            [slow_distance(tuple(a.split()), tuple(b.split())) for a, b in zip(one, truths, strict=True)]
            for one in lists
        ]
    )
    words = len(" ".join(truths).split())
    expected = 100 * np.array([errors[0].sum(), errors[1].sum(), errors.min(axis=0).sum()]) / words
    assert [rates.wer_before, rates.wer, rates.wer_oracle] == pytest.approx(expected)
    assert rates.cer == pytest.approx(100 * sum(map(slow_distance, lists[1], truths)) / len("".join(truths)))
    assert sum(rates.edits.values()) == errors[1].sum()
    assert rates.edits["insertions"] - rates.edits["deletions"] == len(" ".join(lists[1]).split()) - words


LATTICE = """UTTERANCE=utt1
lmscale=12 wdpenalty=-2
N=4 L=5
I=0 t=0.00
I=1 t=0.25
I=2 t=0.50
I=3 t=0.75
J=0 S=0 E=1 W=\\'em a=-100 l=-1
J=1 S=0 E=1 W=them a=-110 l=-2
J=2 S=1 E=2 W=all a=-50 l=-3
J=3 S=1 E=2 W=awl a=-20 l=-4
J=4 S=2 E=3 W=</s> a=-5 l=-1
"""
THOT = "# tm 1 , lm 2\n2\n0 1 -3 ||| -1 -1 ||| them all\n0 1 -4 ||| -2 -1 ||| 'em\n1 2 -1 ||| -1 0 ||| awl\n"


def scored_strings(folder):
    rows = (line.split("|||") for line in Path(folder, "nbest.txt").read_text().splitlines())
    return {row[1].strip(): pytest.approx(float(row[-1]), abs=5e-3) for row in rows}


@pytest.mark.parametrize("graph", [LATTICE, THOT])
@pytest.mark.parametrize("weights", [None, "total 1\nNgramLM0 20\nLength0 3"])
def test_a_lattice_written_for_htk_gives_the_new_scores(graph, weights, command):
    Path("graph").write_text(graph)
    keys = ""
    if weights:
        Path("weights").write_text(weights)
        rnnlm_jax.train_ngram(
            rnnlm_jax.DataConfig(["them all", "'em awl"]), NgramConfig(2, "witten_bell"), "lm"
        )
        keys = "lm=lm weights=weights whole_graph=true size=9 search.width=null"
    command(f"rescore graphs=graph {keys} write_graphs=true graph_format=htk out=new")
    command("rescore graphs=new/graphs out=again")
    assert {text: score.expected for text, score in scored_strings("again").items()} == scored_strings("new")
    if graph == LATTICE:
        ((_, written),) = read_graphs("new/graphs", "utf-8")
        acoustic = written.features[:, written.names.index("acoustic")]
        found = {
            (*arc.words, written.times[arc.target], score)
            for arc, score in zip(written.arcs, acoustic, strict=True)
            if arc.words
        }
        assert found == {("'em", 0.25, -100), ("them", 0.25, -110), ("all", 0.5, -50), ("awl", 0.5, -20)}
        assert written.utterance == "utt1"
        path = written.best_paths(FeatureWeights(), 1)[0]
        times = [written.times[written.arcs[arc].target] for arc in path]
        assert times == sorted(times)
