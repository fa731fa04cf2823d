"""printed.json holds what rnnlm printed, built with `expf` in place of its approximate exponential."""

import json
import re
import shutil
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.compat import scoring
from rnnlm_jax.neural.storage.rnnlm_file import read_file, read_header
from tests.helpers import write_files

FILES = Path(__file__).parents[1] / "rnnlm_files"
PRINTED = json.loads((FILES / "printed.json").read_text())
DECIMAL = r"-?\d+\.(\d+)"


@pytest.fixture
def compat(capsys):
    shutil.copytree(FILES, ".", dirs_exist_ok=True)

    def run(flags, status=0):
        assert main("compat", flags.split()) == status
        return capsys.readouterr()[bool(status)]

    return run


def numbers(lines):
    return [float(match[0]) for match in re.finditer(DECIMAL, "\n".join(lines))]


@pytest.mark.parametrize("flags", PRINTED)
def test_it_prints_what_rnnlm_prints(flags, compat, monkeypatch):
    monkeypatch.setattr(scoring, "_BATCH_TOKENS", 1 if "-debug 0" in flags else 1000)
    found, expected = compat(flags).splitlines(), PRINTED[flags]
    shapes = [
        [re.sub(DECIMAL, lambda m: str(len(m[1])), line) for line in lines] for lines in (found, expected)
    ]
    assert shapes[0] == shapes[1]
    if "-nbest" in flags:
        # rnnlm scores its first list, of two lines here, from a state that it uses nowhere else.
        assert numbers(found) == pytest.approx(numbers(expected), rel=0.05)
        found, expected = found[2:7], expected[2:7]
    assert numbers(found) == pytest.approx(numbers(expected), rel=1e-4)


def test_a_script_trains_tests_adapts_and_generates(compat, texts):
    training = f"-train {texts}/train -valid {texts}/valid -rnnlm new/model -hidden 9 -class 5 -direct 1"
    training += " -direct-order 2 -bptt 3 -bptt-block 5 -independent -rand-seed 4 -binary -debug 2"
    log = compat(f"{training} -max-iter 2 -test {texts}/valid")
    passes = re.findall(
        r"Iter: +(\d)\tAlpha: 0.100000\t +TRAIN entropy: [\d.]+ +Words/sec: [\d.]+ +VALID entropy: (.*)", log
    )
    assert [number for number, _ in passes] == ["0", "1"]
    perplexity = float(log.split("PPL net: ")[1])
    assert 2 ** min(float(entropy) for _, entropy in passes) == pytest.approx(perplexity, rel=1e-4)
    assert min(numbers(re.findall("PPL.*", Path("new/model.output.txt").read_text()))) == pytest.approx(
        perplexity, rel=1e-4
    )
    header = read_header(Path("new/model"))
    wanted = {
        "hidden": 10,
        "classes": 5,
        "direct": 10**6,
        "direct_order": 2,
        "bptt": 4,
        "independent": 1,
        "binary": 1,
    }
    assert {key: header[key] for key in wanted} == wanted
    assert sorted(path.name for path in Path("new").iterdir()) == ["model", "model.output.txt"]

    Path("odd").write_text("w3 w2 w1\n" * 100)
    static, dynamic = (
        float(compat(f"-rnnlm new/model -test odd {more}").split()[-1]) for more in ("", "-dynamic 0.1")
    )
    assert dynamic < static / 2
    assert "Restoring network" in compat("-train odd -rnnlm new/model -one-iter -hidden 9")
    assert read_header(Path("new/model")) == header
    assert rnnlm_jax.evaluate(rnnlm_jax.load("new/model"), "odd").perplexity < 0.8 * static

    drawn = [compat(f"-rnnlm carry -gen 50 -rand-seed {seed}") for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2] and drawn[0].count(" ") + drawn[0].count("\n") == 50


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-test test", "Give -rnnlm"),
        ("-rnnlm carry -test test -hid 6", "-hid cannot be honoured"),
        ("-rnnlm new -train test -valid test -beta 0.1", "optimizer.weight_decay"),
        ("-rnnlm new -train test -valid test -compression 9", "no compression layer"),
        ("-rnnlm new -train test -valid test -direct 1 -direct-order 1", "-direct-order 1 cannot"),
        ("-rnnlm new -train test", "needs -valid"),
        ("-rnnlm new -train test -valid test -test absent", "absent does not exist"),
        ("-rnnlm new -test test", "new does not exist"),
        ("-rnnlm list -train test -valid test", "is no rnnlm model"),
        ("-rnnlm carry -train test -valid test -hidden 20", "made with -hidden 6"),
        ("-rnnlm carry -test test -lambda 0.5", "without -lm-prob"),
        ("-rnnlm carry -test list -nbest -dynamic 0.1", "no effect with -nbest"),
        ("-rnnlm carry -test test -lm-prob test.probs -lambda 2", "at most 1"),
        ("-rnnlm carry -test test -lm-prob list.probs", "22 probabilities for 20 tokens"),
        ("-rnnlm carry -test list -nbest -lm-prob test.probs", "too few"),
        ("-rnnlm carry -test test -lm-prob list", "line 1: '7' is no probability"),
        ("-rnnlm carry -test test -test list", "given twice"),
        ("-rnnlm carry -test test -debug", "expected one argument"),
        ("-rnnlm carry -gen many", "invalid int"),
    ],
)
def test_what_cannot_be_honoured_is_an_error(flags, message, compat):
    assert message in compat(flags, status=2)
    assert not Path("new").exists() and Path("carry").read_bytes() == (FILES / "carry").read_bytes()


def test_the_lines_of_rnnlms_example_and_of_kaldis_scripts_run(command, texts):
    data = (
        f"-train {texts / 'train'} -valid {texts / 'valid'} -hidden 8 -rand-seed 1 -debug 2 -class 5 -bptt 4"
    )
    printed = command(
        f"compat -threads 4 {data} -rnnlm model -direct-order 2 -alpha 0.05 -direct 1 -one-iter"
    )
    assert "Alpha: 0.050000" in printed
    test = f"-test {texts / 'test'}"
    exact = command(f"compat -rnnlm model -compress 4 -kmean 20 -write-compressed small {test}")
    assert numbers([command(f"compat -rnnlm small {test}")]) == pytest.approx(numbers([exact]), rel=0.01)
    assert len(set(read_file(Path("small")).direct)) <= 17 < len(set(read_file(Path("model")).direct))

    write_files(ids="utt1-1\tw1 w2\nutt1-2\tw1 w3\n", bare="you w1\nwe w1\n")
    plain = command("compat -rnnlm model -test ids -nbest -debug 0")
    kaldi = command("compat -independent -rnnlm model -test ids -nbest -debug 0")
    assert kaldi.startswith(plain) and "-independent is ignored" in kaldi and "an id" not in plain
    assert "Put an id" in command("compat -rnnlm model -test bare -nbest", 2)
