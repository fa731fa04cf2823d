"""From a file of raw pairs to a report, and from raw sentences to readable translations."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnlm_jax
from rnnlm_jax.cli.main import main
from rnnlm_jax.experiment.description import stored_experiment
from tests.stored import STORED

SUBJECTS = [
    ("the man", "l'homme"),
    ("the girl", "la fille"),
    ("Paul", "Paul"),
    ("the R&D team", "l'équipe R&D"),
]
VERBS = [("sees", "voit"), ("likes", "aime"), ("calls", "appelle"), ("helps", "aide"), ("follows", "suit")]
ENDS = [(".", "."), ("?", " ?"), (", today.", ", aujourd'hui."), (" (3.5%).", " (3,5 %).")]
SMALL = [
    "orders=[3]",
    "model.hidden=8",
    "train.max_epochs=1",
    "size=5",
    "attention.models=[]",
    "tune.restarts=0",
    "tune.max_rounds=1",
]


def raw_pairs():
    generator = np.random.default_rng(0)
    for _ in range(400):
        parts = [options[generator.integers(len(options))] for options in (SUBJECTS, VERBS, SUBJECTS, ENDS)]
        sides = ("{} {} {}{}".format(*side) for side in zip(*parts, strict=True))
        yield "\t".join(side[0].upper() + side[1:] for side in sides)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("raw")
    (folder / "pairs.tsv").write_text("\n".join(raw_pairs()))
    keys = ["data.tokenize=moses", "data.subwords=60", "source=en", "target=fr", f"out={folder}/run"]
    assert main("experiment", [f"parallel.train={folder}/pairs.tsv", *keys, *SMALL]) == 0
    return folder / "run"


def test_the_reports_scores_are_sacrebleus(finished, result_of):
    result = result_of(finished)
    (shown,) = re.findall("<pre>(sacrebleu .*?)</pre>", (finished / "report.html").read_text())
    printed = subprocess.check_output([sys.executable, "-m", *html.unescape(shown).split()], cwd=finished)
    scores = json.loads(printed)
    assert [score["score"] for score in scores] == [
        round(result["best"][f"test_{name}"], 2) for name in ("bleu", "chrf", "ter")
    ]
    assert (
        scores[0]["signature"] == result["signature"] and "case:mixed|eff:no|tok:13a" in result["signature"]
    )
    written = [
        (finished / "stages/text-test" / name).read_text().splitlines()
        for name in ("source.txt", "reference.txt")
    ]
    pairs = list(raw_pairs())
    assert len(written[0]) == 20 and all(
        pairs.count("\t".join(pair)) == 1 for pair in zip(*written, strict=True)
    )
    assert [row["sentences"] for row in result["corpus"]] == [360, 360, 20, 20, 20, 20]


def test_subword_models_compare_per_word(finished, result_of):
    rows = result_of(finished)["rows"]
    assert [row["units"] for row in rows] == ["words", "subwords", "subwords"]
    for row in rows:
        totals = rnnlm_jax.evaluate(
            rnnlm_jax.load(finished / row["model"]), finished / "stages/text-test/reference.txt"
        )
        expected = pytest.approx([row["test_perplexity"], row["test_word_perplexity"]], rel=1e-4)
        assert [totals.perplexity, totals.word_perplexity] == expected


def test_raw_sentences_get_readable_translations(finished):
    source, expected = "The R&D team helps the man, today.", "L'équipe R&D aide l'homme, aujourd'hui."
    network = finished / "stages/network-3"
    stored = [STORED / f"experiment_v{version}" for version in (2, 3, 4, 5, 6, 7)]
    for system, lm in ((finished, None), (finished, network), *((path, None) for path in stored)):
        assert rnnlm_jax.Translator(system, lm).translate(source) == expected
    result = rnnlm_jax.translate(finished, [source], lm=network, corrections=[expected])
    assert result.best.read_text() == f"{expected}\n" and result.bleu == pytest.approx(100)
    assert (result.folder / "nbest.txt").read_text().startswith(f"0 ||| {expected} |||")


def test_a_rerun_reuses_every_stage_and_a_given_network_brings_its_subwords(finished, command, result_of):
    shutil.copytree(finished, "run")
    command("experiment out=run resume=true")
    assert all(stage["reused"] for stage in result_of("run")["stages"])
    given = f"data.subwords=null network={finished}/stages/network-3"
    command(f"experiment out=run resume=true overwrite=true {given}")
    found, expected = (
        [row["perplexity"] for row in result_of(folder)["rows"]] for folder in ("run", finished)
    )
    assert found == pytest.approx(expected, rel=1e-4)


def test_an_experiment_from_before_attention_models_or_their_search_resumes_without_them():
    found = [stored_experiment(STORED / f"experiment_v{version}").attention for version in (4, 5, 6)]
    assert [one.models for one in found] == [[], ["forward"], ["forward"]]
    assert [one.beam for one in found[1:]] == [None, 80]


def test_a_list_of_pairs_and_what_cannot_be_held_out(command):
    config = rnnlm_jax.experiment_config("custom", overrides=dict(key.split("=") for key in SMALL))
    config.parallel.train = [pair.replace("\t", " ||| ") for pair in raw_pairs()]
    config.parallel.test = config.parallel.train[:3]
    folder = rnnlm_jax.run_experiment(config).folder
    assert (folder / "stages/text-test/source.txt").read_text().count("\n") == 3
    Path("pairs").write_text("a\tb\nc\td\n")
    assert "too few to hold any out" in command("experiment parallel.train=pairs", 2)
    assert "needs parallel.dev=" in command("experiment parallel.train=pairs more_refs.dev=pairs", 2)
    assert "needs target=, source=" in command("experiment parallel.train=absent.tsv", 2)
