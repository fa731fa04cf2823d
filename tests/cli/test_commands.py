import re
import shutil
import subprocess
import sys
import time
import tomllib
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import pytest

from rnnlm_jax.cli import evaluate, export, sample, train
from rnnlm_jax.cli.overrides import _leaves
from tests.helpers import last_wins, small_arguments

ROOT = Path(__file__).parents[2]
SCRIPTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
MODULES = {name: entry.removesuffix(":main") for name, entry in SCRIPTS.items() if name != "rnnlm-compat"}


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
    assert train.main([*small_arguments(Path(name)), "train.max_epochs=1", f"out={name}/{name}"]) == 0
    assert train.main([f"out={name}/{name}", "resume=true", "train.max_epochs=3"]) == 0
    assert evaluate.main([f"lm={name}/{name}", f"text={name}/test", f"out={name}"]) == 0
    assert result_of(name)["perplexity"] == trained.test.perplexity
    scores = [float(line) for line in Path(name, "sentences.txt").read_text().splitlines()]
    assert len(scores) == 70 and sum(scores) == pytest.approx(trained.test.log10_prob_with_oov)

    capsys.readouterr()
    assert sample.main([f"lm={name}/{name}", "count=3", "seed=5", "prefix=w1, w2", "out=drawn"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert printed == result_of("drawn")["sentences"]
    assert len(printed) == 3 and all(line.startswith("w1, w2") for line in printed)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("data.train=absent", "absent does not exist"),
        ("data.valid=empty", "empty is empty"),
        ("data.test=latin", "latin, line 2: the byte 0xf1"),
        ("data.train=.", "is a folder"),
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
        ("model=transformer", "Choose from: backward, bidirectional, custom, elman"),
        ("model.name=os", "one of elman, feedforward, gru, lstm"),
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
    assert train.main(last_wins(*small_arguments(texts), argument)) == 2
    assert message in capsys.readouterr().err
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("command", "arguments", "message"),
    [
        (evaluate, "text=text", "lm=MODEL is missing"),
        (evaluate, "lm=run", "text=FILE is missing"),
        (evaluate, "lm=absent text=text", "does not exist"),
        (evaluate, "lm=. text=text", "is no model.*such as run"),
        (evaluate, "lm=run/checkpoints text=text", "is no model.*such as .*run"),
        (evaluate, "lm=run text=empty", "is empty"),
        (evaluate, "lm=run text=text out=run", "holds a training run"),
        (evaluate, "lm=run +txt=text", "Did you mean text?"),
        (sample, "lm=run temperature=-1", "temperature=-1"),
        (train, "out=rnu resume=true", "rnu holds no run"),
        (sample, "lm=run count=0", "count=0"),
        (evaluate, "lm=run text=text dynamic_rate=0.1", "without dynamic=true"),
        (evaluate, "lm=run text=text dynamic=true dynamic_rate=0", "above 0"),
        (train, "init=run", "needs the text"),
        (train, "init=absent data.train=text", "does not exist"),
        (train, "init=text data.train=text", "is no network"),
        (train, "init=run data.train=text model.hidden=200", "Leave out model.hidden="),
        (train, "init=run data.train=text data.lowercase=true", "data.lowercase=True does not fit"),
        (train, "init=run task=demo data.max_oov=1 out=run", "already holds a run"),
        (export, "lm=run file=text", "is no rnnlm model"),
    ],
)
def test_mistakes_with_a_saved_model(command, arguments, message, run_copy, capsys):
    Path("text").write_text("w1\n")
    Path("empty").touch()
    assert command.main(arguments.split()) == 2
    assert re.search(message, capsys.readouterr().err)
    assert not list(Path("outputs").glob("*/*"))


def test_help_is_short_and_needs_no_jax():
    program = f"""import importlib, sys
for module in {list(MODULES.values())}:
    assert importlib.import_module(module).main(["--help"]) == 0 and "jax" not in sys.modules
    print(end="\\f")"""
    texts = subprocess.check_output([sys.executable, "-c", program], text=True).split("\f")[:-1]
    for name, text in zip(MODULES, texts, strict=True):
        assert f"usage: {name}" in text and len(text.splitlines()) < 30


@pytest.mark.parametrize("name", MODULES)
def test_every_key_is_documented(name):
    keys = getattr(import_module(MODULES[name]), f"{name.removeprefix('rnnlm-').title()}Keys")
    reference = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
    assert [key for key, _ in _leaves(asdict(keys())) if f"`{key}`" not in reference] == []
