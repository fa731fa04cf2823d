import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from rnnlm_jax.cli.commands import COMMANDS
from rnnlm_jax.cli.main import main
from tests.helpers import last_wins, small_arguments

ROOT = Path(__file__).parents[2]
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
WITH_KEYS = [name for name in COMMANDS if name != "compat"]


def test_the_demo(result_of):
    began = time.monotonic()
    script = Path(sys.executable).with_name("rnnlm-train")
    process = subprocess.run([script], capture_output=True, text=True, check=True)
    (folder,) = Path("outputs").iterdir()
    result = result_of(folder)
    assert f"Test perplexity:       {result['test']['perplexity']:.3f}" in process.stdout
    assert len(process.stdout.split("Sampled sentences:\n")[1].splitlines()) == 5
    assert "synthetic" in process.stderr and result["test"]["perplexity"] < 2
    assert 0 < result["epochs"][-1]["seconds"] < time.monotonic() - began


@pytest.mark.parametrize("name", ["año 1, (b)=c", 'it\'s "${x}" [1] *?#%20', "0123"])
def test_any_path_works_in_every_command(name, texts, trained, result_of, capsys):
    shutil.copytree(texts, name)
    assert main("train", [*small_arguments(Path(name)), "train.max_epochs=1", f"out={name}/{name}"]) == 0
    assert main("train", [f"out={name}/{name}", "resume=true", "train.max_epochs=3"]) == 0
    assert main("eval", [f"lm={name}/{name}", f"text={name}/test", f"out={name}"]) == 0
    assert result_of(name)["perplexity"] == trained.test.perplexity
    scores = [float(line) for line in Path(name, "sentences.txt").read_text().splitlines()]
    assert len(scores) == 70 and sum(scores) == pytest.approx(trained.test.log10_prob_with_oov)

    capsys.readouterr()
    assert main("sample", [f"lm={name}/{name}", "count=3", "seed=5", "prefix=w1, w2", "out=drawn"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert printed == result_of("drawn")["sentences"]
    assert len(printed) == 3 and all(line.startswith("w1, w2") for line in printed)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("data.train=absent", "absent does not exist"),
        ("data.valid=empty", "empty is empty"),
        ("data.test=latin", "latin, line 2: the byte 0xf1"),
        ("data.train=*.absent", "No file matches"),
        ("data.train=", "has no value"),
        ("model.hiden=3", "Did you mean model.hidden?"),
        ("+model.hiden=3", "Did you mean model.hidden?"),
        ("++hidden=3", "Did you mean model.hidden?"),
        ("model.hidden=many", "model.hidden"),
        ("model.hidden=1.5", "model.hidden"),
        ("model.hidden=null", "model.hidden"),
        ("model.hidden=0", "model.hidden=0 is not valid: it must be between 1 and"),
        ("model.state=keep", "reset or carry"),
        ("train.dropout=1", "below 1"),
        ("train.dropout=0,2", "train.dropout=0,2"),
        ("optimizer.rate=nan", "optimizer.rate=nan"),
        ("optimizer.name=adamm", "not an optimiser"),
        ("data.encoding=klingon", "data.encoding=klingon"),
        ("seed=-1", "seed=-1"),
        ("task=pbt", "Choose from: btec, custom"),
        ("model=transformer", "Choose from: attention, backward, bidirectional, custom, elman"),
        ("model.name=os", "one of attention, elman, feedforward, gru, lstm"),
        ("model.layers=2", "model=elman has no use for it"),
        ("model.order=3", "model=elman has no use for it"),
        ("model.maxent_size=2", "it counts weights, not millions"),
        ("model.direction=up", "forward, backward or both"),
        ("model.class_file=absent", "absent does not exist"),
        ("hidden", "key=value"),
        ("resume=true", "out=FOLDER"),
        ("out=empty", "Cannot write to the folder"),
        ("out=back\\slash", "without a backslash"),
        ("model.hidden=1000000", "GB of memory"),
        ("model.hidden=99999999999999999999", "model.hidden"),
        ("train.streams=10000000000", "train.streams"),
    ],
)
def test_training_mistakes(argument, message, texts, capsys):
    Path("empty").write_text("\n \n")
    Path("latin").write_bytes("uno\naño\n".encode("latin-1"))
    assert main("train", last_wins(*small_arguments(texts), argument)) == 2
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        ("eval", "text=text", "lm=MODEL is missing"),
        ("eval", "lm=run", "text=FILE is missing"),
        ("eval", "lm=absent text=text", "does not exist"),
        ("eval", "lm=. text=text", "is no model.*such as run"),
        ("eval", "lm=run/checkpoints text=text", "is no model.*such as .*run"),
        ("eval", "lm=run text=empty", "is empty"),
        ("eval", "lm=run text=text out=run", "holds a training run"),
        ("eval", "lm=run +txt=text", "Did you mean text?"),
        ("sample", "lm=run temperature=-1", "temperature=-1"),
        ("train", "out=rnu resume=true", "rnu holds no run"),
        ("sample", "lm=run count=0", "count=0"),
        ("eval", "lm=run text=text dynamic_rate=0.1", "without dynamic=true"),
        ("eval", "lm=run text=text dynamic=true dynamic_rate=0", "above 0"),
        ("train", "init=run", "needs the text"),
        ("train", "init=absent data.train=text", "does not exist"),
        ("train", "init=text data.train=text", "is no network"),
        ("train", "init=run data.train=text model.hidden=200", "Leave out model.hidden="),
        ("train", "init=run data.train=text data.lowercase=true", "data.lowercase=True does not fit"),
        ("train", "init=run task=demo data.max_oov=1 out=run", "already holds a run"),
        ("export", "lm=run file=text", "is no rnnlm model"),
    ],
)
def test_mistakes_with_a_saved_model(command, arguments, message, run_copy, capsys):
    Path("text").write_text("w1\n")
    Path("empty").touch()
    assert main(command, arguments.split()) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not list(Path("outputs").glob("*/*"))


def test_help_lists_every_key_and_needs_no_jax():
    assert {f"rnnlm-{name}": f"rnnlm_jax.cli.main:scripts.{name}" for name in COMMANDS} == SCRIPTS
    program = f"""import sys
from rnnlm_jax.cli.main import main
for name in {WITH_KEYS}:
    assert main(name, ["--help"]) == 0 and "jax" not in sys.modules
    print(end="\\f")"""
    texts = subprocess.check_output([sys.executable, "-c", program], text=True).split("\f")[:-1]
    for name, text in zip(WITH_KEYS, texts, strict=True):
        keys = COMMANDS[name].keys()
        assert f"usage: rnnlm-{name}" in text and all(f"\n  {key}=" in text for key in keys)
    assert re.search(r"model.layers=1 +Stacked layers .* Between 1 and 16.", texts[0])
