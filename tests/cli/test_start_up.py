"""A command imports only what it uses, and its short cuts give what the long ways do."""

import json
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import hydra
import numpy as np
import orbax.checkpoint as ocp
import pytest
from omegaconf import OmegaConf

import rnnlm_jax
from rnnlm_jax.cli.overrides import checked_overrides, compose, composing
from rnnlm_jax.cli.rescore import RescoreKeys
from rnnlm_jax.neural.storage.arrays import read_tree, write_tree
from tests.helpers import assert_trees_close
from tests.stored import STORED

NETWORK = {"flax", "jax", "tensorstore"}
SLOW = NETWORK | {"matplotlib", "nltk", "numba", "optax", "orbax", "sacrebleu", "scipy", "tensorboardX"}


def packages_imported_by(statement):
    program = f"import json, sys\n{statement}\nprint(json.dumps(list(sys.modules)))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    return {name.partition(".")[0] for name in json.loads(printed.splitlines()[-1])}


def test_the_package_imports_nothing_until_it_is_used():
    assert not packages_imported_by("import rnnlm_jax") & (SLOW | {"hydra", "numpy"})
    assert set(rnnlm_jax.__all__) <= set(dir(rnnlm_jax))


@pytest.mark.parametrize(
    ("model", "needed"),
    [("ngram_v1", set()), ("v1", NETWORK)],
    ids=["ngram", "network"],
)
@pytest.mark.parametrize(("command", "key"), [("evaluate", "text"), ("rescore", "nbest")])
def test_scoring_a_few_lines_imports_only_what_the_model_needs(command, key, model, needed):
    Path("text").write_text("w1 w2\nw3\n")
    Path("nbest").write_text("0 ||| w1 w2 ||| a= 1 ||| -1\n0 ||| w3 ||| a= 2 ||| -2\n")
    arguments = [f"lm={STORED / model}", f"{key}={key}", "out=scores"]
    statement = f"from rnnlm_jax.cli.{command} import main\nassert main({arguments}) == 0"
    # The first run may compile.
    packages_imported_by(statement)
    assert packages_imported_by(statement) & SLOW <= needed


def composed_by_hydra(command, base, arguments):
    with composing(command, base), hydra.initialize(None, version_base="1.3"):
        overrides = checked_overrides(command, base, arguments)
        return OmegaConf.to_object(hydra.compose(f"{command}_keys", overrides))


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        [
            "nbest=[a b,'c,d']",
            "refs=é=(1)",
            "out=${x}\\",
            "size=1_000",
            "+lowercase=TRUE",
            "search.width=1e1",
        ],
        ["refs=null", "out=null", "lm=[]", "sentences=5:9", "data.encoding=1252", "size=${search.beam}"],
        ["size=many"],
        ["size=1.5"],
        ["size={a:1}"],
        ["size={a"],
        ["size=${nowhere}"],
        ["search.beam=null"],
        ["nbest=null"],
        ["write_graphs=perhaps"],
    ],
    ids=" ".join,
)
def test_keys_without_files_are_read_as_hydra_composes_them(arguments):
    def outcome(read):
        try:
            return asdict(read("rescore", RescoreKeys(), arguments))
        except rnnlm_jax.UserError as error:
            return str(error)

    assert outcome(compose) == outcome(composed_by_hydra)


def test_arrays_are_read_as_orbax_restores_them(tmp_path):
    tree = {
        "table": np.random.default_rng(0).random((5, 3), np.float32),
        "state": [{"count": np.array(7, np.int32)}, None, {"zeros": np.zeros(4, np.float32)}],
    }
    write_tree(folder := tmp_path / "a?b#c%20é", tree)
    found = read_tree(folder, tree)
    assert_trees_close(found, ocp.PyTreeCheckpointer().restore(folder, tree), 0)
    assert_trees_close(found, tree, 0)
    assert found["state"][0]["count"].dtype == np.int32
    with pytest.raises(ValueError, match="absent"):
        read_tree(folder, {"absent": tree["table"]})
