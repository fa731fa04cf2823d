"""A command imports only what it uses."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import rnnlm_jax
from tests.stored import STORED

NETWORK = {"flax", "jax", "orbax", "tensorstore"}
SLOW = NETWORK | {"matplotlib", "nltk", "numba", "optax", "sacrebleu", "scipy", "tensorboardX"}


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
@pytest.mark.parametrize(("command", "key"), [("eval", "text"), ("rescore", "nbest")])
def test_scoring_a_few_lines_imports_only_what_the_model_needs(command, key, model, needed):
    Path("text").write_text("w1 w2\nw3\n")
    Path("nbest").write_text("0 ||| w1 w2 ||| a= 1 ||| -1\n0 ||| w3 ||| a= 2 ||| -2\n")
    arguments = [f"lm={STORED / model}", f"{key}={key}", "out=scores"]
    statement = f"from rnnlm_jax.cli.main import main\nassert main({command!r}, {arguments}) == 0"
    # The first run may compile.
    packages_imported_by(statement)
    assert packages_imported_by(statement) & SLOW <= needed
