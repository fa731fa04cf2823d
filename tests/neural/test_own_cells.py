"""A cell from the user's own package: the one that the manual shows."""

import json
import pickle
import re
import sys
from pathlib import Path

import pytest

import rnnlm_jax
from rnnlm_jax.neural.cells import registry
from tests.helpers import small_arguments, write_files

MANUAL = Path(__file__).parents[2] / "docs/networks.md"
NAME = "my_cells.LeakyCell"


@pytest.fixture(autouse=True)
def users_package(in_own_folder, monkeypatch):
    write_files(
        my_cells_py=re.findall(r"```python\n# my_cells.py\n(.*?)```", MANUAL.read_text(), re.DOTALL)[0]
    )
    monkeypatch.syspath_prepend(Path.cwd())
    registry.REGISTERED.clear()
    yield
    sys.modules.pop("my_cells", None)


def test_it_trains_with_dropout_and_loads_only_when_asked_for(texts, command, result_of, monkeypatch):
    train = f"train {' '.join(small_arguments(texts))} model={NAME} model.layers=2 devices=2 train.dropout=0"
    command(f"{train} out=run")
    result = result_of("run")
    assert result["epochs"][-1]["valid_perplexity"] < result["epochs"][0]["valid_perplexity"]

    registry.REGISTERED.clear()
    del sys.modules["my_cells"]
    for line in (f"eval lm=run text={texts / 'test'}", "train out=run resume=true"):
        assert f"RNNLM_CELLS={NAME}" in command(line, 2) and "my_cells" not in sys.modules
    write_files(sweep_json=json.dumps({"version": 1, "keys": {"model": NAME}}))
    assert "is not taken" in command("train -m out=. resume=true", 2) and "my_cells" not in sys.modules
    monkeypatch.setenv("RNNLM_CELLS", NAME)
    assert rnnlm_jax.evaluate(rnnlm_jax.load("run"), texts / "test").as_dict() == pytest.approx(
        result["test"], rel=1e-5
    )

    pickled = pickle.dumps(rnnlm_jax.load("run"))
    monkeypatch.delenv("RNNLM_CELLS")
    registry.REGISTERED.clear()
    assert rnnlm_jax.evaluate(pickle.loads(pickled), texts / "test").as_dict() == pytest.approx(
        result["test"], rel=1e-5
    )

    monkeypatch.setattr("flax.linen.Dropout.__call__", lambda _, values: values)
    command(f"{train} out=without")
    assert result_of("without")["epochs"][0]["train_perplexity"] != result["epochs"][0]["train_perplexity"]


def test_it_serves_in_an_experiment(command, result_of):
    small = "orders=[2] max_sentences=10 model.hidden=8 train.max_steps=3 tune.max_rounds=1 tune.restarts=0"
    command(f"experiment model={NAME} {small} attention.models=[] out=run")
    assert rnnlm_jax.load(Path("run", result_of("run")["rows"][1]["model"])).network.config.name == NAME


@pytest.mark.parametrize(
    ("name", "problem"), [("my_cells.Absent", "cannot be imported"), ("json.loads", "no cell")]
)
def test_what_is_no_cell_is_refused(name, problem, command):
    assert problem in command(f"train model={name}", 2)
