"""`-` for standard input, and `out=-` for standard output."""

import gzip
import json
import math
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from tests.helpers import bigram_arpa, snapshot, write_files
from tests.stored import STORED

BIN = Path(sys.executable).parent
LIST = "0 ||| b a ||| F= 0 ||| -1\n0 ||| a b ||| F= 0 ||| -2\n1 ||| a ||| F= 0 ||| -1\n"


@pytest.fixture(autouse=True)
def files(in_own_folder):
    write_files(
        ab=bigram_arpa("a", "b"), ba=bigram_arpa("b", "a"), refs="a b\na\n", weights="NgramLM0 1\nF 0\n"
    )


@pytest.fixture
def piped(capsys):
    """Runs a command with out=- on those bytes, checks that only a model stays, and returns both streams."""

    def run(line, content=b"", status=0):
        name, *arguments = shlex.split(line)
        before, saved, (read, write) = snapshot(), os.dup(0), os.pipe()
        os.write(write, content if isinstance(content, bytes) else content.encode())
        os.close(write)
        os.dup2(read, 0)
        try:
            assert main(name, [*arguments, "out=-"]) == status, capsys.readouterr().err
        finally:
            os.dup2(saved, 0)
            os.close(saved)
            os.close(read)
        assert (snapshot() != before) == (name in ("train", "ngram") and not status)
        return capsys.readouterr()

    return run


def test_columns_by_hand(piped):
    columns = "log10_prob,tokens,oovs,perplexity,perplexity_with_oov,cross_entropy,text"
    printed = piped(f"eval lm=ab text=- columns=[{columns}]", "\ufeffa  b\r\n\r\na new")
    rows = [line.split("\t") for line in printed.out.splitlines()]
    assert [row.pop() for row in rows] == ["a  b", "", "a new"]
    bits = math.log2(10)
    expected = [
        [-0.7, 3, 0, 10 ** (0.7 / 3), 10 ** (0.7 / 3), 0.7 / 3 * bits],
        [0, 0, 0, math.inf, math.inf, math.inf],
        [-3.2, 3, 1, 10 ** (0.8 / 2), 10 ** (3.2 / 3), 3.2 / 3 * bits],
    ]
    assert [list(map(float, row)) for row in rows] == [pytest.approx(row, rel=1e-5) for row in expected]
    assert "Perplexity: " in printed.err


def test_the_difference_of_two_models(piped):
    printed = piped("eval lm=ab general_lm=ba text=-", "a b\n\nb a\n").out
    # Against its liking, a model backs off three times: 0.5 + 0.6, 0.4 + 0.6 and 0.4 + 0.7.
    difference = (3.2 - 0.7) / 3 * math.log2(10)
    assert list(map(float, printed.split())) == pytest.approx([-difference, math.inf, difference], rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("columns=[ppl]", "some of log10_prob"),
        ("columns=[difference]", "come with general_lm="),
        ("general_lm=ba columns=[text]", "a list with difference"),
        ("per_word=true columns=[text]", "prints JSON"),
    ],
)
def test_columns_that_cannot_be_given(keys, message, piped):
    assert message in piped(f"eval lm=ab text=- -q {keys}", status=2).err


def test_compressed_input_and_words_as_json(piped):
    printed = piped("eval lm=ab text=- per_word=true --quiet", gzip.compress(b"c\nb\n"))
    assert [json.loads(line)["oov"] for line in printed.out.splitlines()] == [[True, False], [False, False]]
    assert not printed.err


@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_each_score_comes_before_the_next_line_is_sent(kind):
    rnnlm_jax.mix(["ab", "ab"], weights=[0.5, 0.5], out="mixture")
    read, write = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    line = ["timeout", "60", BIN / "rnnlm-eval", "lm=mixture", "text=-", "out=-", "-q"]
    with subprocess.Popen(line, stdin=read, stdout=subprocess.PIPE) as process:
        os.close(read)
        with os.fdopen(write, "wb", buffering=0) as sink:
            for sentence, expected in ((b"a b\n", -0.7), (b"\n", 0), (b"b a\n", -3.2)):
                sink.write(sentence)
                assert float(process.stdout.readline()) == pytest.approx(expected, abs=1e-5)
    assert process.returncode == 0


def test_commands_that_give_a_line_for_each_sentence(piped):
    assert piped("rescore nbest=- lm=ab weights=weights", LIST).out == "a b\na\n"
    system = STORED / "experiment_v1"
    assert piped(f"translate system={system} text=-", "buenas tardes .\n\n").out == "good afternoon .\n\n"
    assert len(piped("sample lm=ab count=3").out.splitlines()) == 3


def test_commands_that_give_json(piped):
    def result(line, content):
        return json.loads(piped(line, content).out)

    metrics = result("metrics hyp=- refs=refs metrics=[WER,bleu]", "a b\nb\n")
    assert metrics["wer"] == pytest.approx(100 / 3) and list(metrics["intervals"]) == ["wer", "bleu"]
    assert "ter" not in metrics
    assert result("mix lms=[ab,ba] text=-", "a b\n")["weights"][0] > 0.99
    assert result("tune nbest=- lm=ab refs=refs", LIST)["sentences"] == 2
    assert result("ngram data.train=- ngram.order=2 ngram.smoothing=witten_bell", "a b\n")["ngrams"] == [5, 3]
    trained = result("train data.train=- data.valid=refs model.hidden=4 train.max_steps=1", "a b\n" * 9)
    assert trained["vocabulary_size"] == len(rnnlm_jax.load(trained["folder"]).vocabulary) == 3


def test_a_file_named_like_standard_input_is_reached_by_its_folder(piped):
    Path("-").write_text("b a\n")
    assert piped("eval lm=ab text=./-", "a b\n").out == "-3.200000\n"
    assert "only out=-" in piped("ngram data.train=refs arpa=-", status=2).err


def test_version(command):
    assert command("eval --version") == f"rnnlm-jax {rnnlm_jax.__version__}\n"
