"""Runs the example in each public name's docstring, in a folder with the files that the examples name."""

import doctest
import re
import shutil
from itertools import product
from pathlib import Path

import pytest

import rnnlm_jax
from tests.stored import STORED

VERBS = {"quiero": "i want", "queremos": "we want", "necesito": "i need", "necesitamos": "we need"}
VERBS |= {"tengo": "i have", "tenemos": "we have"}
ADJECTIVES = {"tranquila": "quiet", "individual": "single", "doble": "double"}
PAIRS = 10 * list(product(VERBS, ADJECTIVES))

TRAIN = "".join(f"{VERBS[verb]} a {ADJECTIVES[adjective]} room .\n" for verb, adjective in PAIRS)
DEV = "we need a quiet room .\ni want a double room .\ni have a single room .\n"
TEST = "we want a quiet room .\ni need a cheap room .\n"
# The decoder prefers the wrong word order in the first two sentences.
NBEST = """\
0 ||| we need a room quiet . ||| TM0= -1 ||| -1
0 ||| we need a quiet room . ||| TM0= -2 ||| -2
1 ||| i want a room double . ||| TM0= -1 ||| -1
1 ||| i want a double room . ||| TM0= -2 ||| -2
2 ||| i have a single room . ||| TM0= -1 ||| -1
2 ||| i have a room single . ||| TM0= -2 ||| -2
"""
LATTICE = """\
VERSION=1.0
N=8 L=8
I=0
I=1
I=2
I=3
I=4
I=5
I=6
I=7
J=0 S=0 E=1 W=we a=0
J=1 S=1 E=2 W=need a=0
J=2 S=2 E=3 W=a a=0
J=3 S=3 E=4 W=room a=-1
J=4 S=3 E=5 W=quiet a=-2
J=5 S=4 E=6 W=quiet a=0
J=6 S=5 E=6 W=room a=0
J=7 S=6 E=7 W=. a=0
"""
FILES = {
    "train.txt": TRAIN,
    "dev.txt": DEV,
    "test.txt": TEST,
    "train.es": "".join(f"{verb} una habitación {adjective} .\n" for verb, adjective in PAIRS),
    "dev.es": "necesitamos una habitación tranquila .\nquiero una habitación doble .\n"
    "tengo una habitación individual .\n",
    "test.es": "queremos una habitación tranquila .\nnecesito una habitación barata .\n",
    "train.en": TRAIN,
    "dev.en": DEV,
    "test.en": TEST,
    "dev.nbest": NBEST,
    "dev.hyp": "we need a room quiet .\ni want a room double .\ni have a single room .\n",
    "dev.ref": DEV,
    "lattice.slf": LATTICE,
    "weights.txt": "total 1\nNgramLM0 1\n",
    "source.txt": "¿ dónde está el comedor ?\nbuenas tardes .\n",
}


@pytest.fixture(scope="session")
def example_files(tmp_path_factory, private_cache):
    folder = tmp_path_factory.mktemp("examples")
    for name, text in FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    data = rnnlm_jax.DataConfig(str(folder / "train.txt"), str(folder / "dev.txt"))
    config = rnnlm_jax.RunConfig(data, rnnlm_jax.ModelConfig(hidden=8), rnnlm_jax.TrainConfig(max_epochs=2))
    rnnlm_jax.train(config, folder / "my-run")
    rnnlm_jax.train_ngram(data, rnnlm_jax.NgramConfig(3, "witten_bell"), folder / "my-ngram")
    shutil.copytree(STORED / "experiment_v1", folder / "my-experiment")
    return folder


@pytest.mark.parametrize("name", rnnlm_jax.__all__)
def test_the_docstring_has_an_example_that_runs(name, example_files):
    shutil.copytree(example_files, ".", dirs_exist_ok=True)
    namespace = {"__name__": "__main__", "rnnlm_jax": rnnlm_jax}
    test = doctest.DocTestParser().get_doctest(getattr(rnnlm_jax, name).__doc__, namespace, name, None, 0)
    assert any(example.want for example in test.examples), f"{name} has no example with output to check"
    failures = []
    result = doctest.DocTestRunner(verbose=False).run(test, out=failures.append)
    assert not result.failed, "".join(failures)


def test_the_guides_examples_run_one_after_another(example_files):
    shutil.copytree(example_files, ".", dirs_exist_ok=True)
    guide = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    blocks = re.findall(r"```py\w*\n(.*?)```", guide, re.DOTALL)
    namespace = {"__name__": "__main__"}
    for block in blocks:
        exec(block, namespace)
    assert len(blocks) > 5 and namespace["beam_search"](namespace["model"])
