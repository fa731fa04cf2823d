"""Measure the tuple translator and the networks inside the search, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/searches.py --keep FOLDER

FOLDER is that of experiments.py, after its tasks tourist and pydocs. docs/results.md has the method.
"""

import json
import shutil
import time
from pathlib import Path

import numpy as np
from beside_peers import target
from command_line import run_benchmarks
from experiments import WITHOUT_ATTENTION, experiment
from networks import data_file
from programs import Figures, run_ours

import rnnlm_jax
from rnnlm_jax.experiment.first_pass import open_translator
from rnnlm_jax.hypotheses.reader import HypothesisReader
from rnnlm_jax.hypotheses.weights import read_weights
from rnnlm_jax.serving.config import TranslatorArguments
from rnnlm_jax.serving.translator import LoadedSystem
from rnnlm_jax.text.normalizer import Normalizer
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import DecoderConfig
from rnnlm_jax.translation.decoder import Decoder

TEXTS = {
    "tourist": ("eutrans/test.es", "eutrans/test.en"),
    "pydocs": ("pydocs-en-es/test.en", "pydocs-en-es/test.es"),
}


def result_of(folder: Path) -> Figures:
    return json.loads((folder / "result.json").read_text())


def warm(command: str, scratch: Path, trial: str, *overrides: str) -> Figures:
    """A first run, with the key `trial`, fills the compilers' caches."""
    run_ours(command, scratch / "caches", *overrides, trial)
    return run_ours(command, scratch / "caches", *overrides)


def tuples(keep: Path, scratch: Path) -> Figures:
    run = experiment(keep / "tuples", scratch, "task=tourist", "translator=tuple", WITHOUT_ATTENTION)
    ngram, rescored = (run[f"best_{kind}"]["test_bleu"] for kind in ("ngram", "rescored"))
    phrases = result_of(keep / "tourist")["best_ngram"]["test_bleu"]
    return run | {
        "targets": [
            target("test BLEU", ngram, at_least=phrases - 2),
            target("gain by rescoring", rescored - ngram),
        ]
    }


def both_ways(scratch: Path, trial: str, *overrides: str) -> Figures:
    """Rescore the 200 best, and then the whole graphs. `ahead` is what the latter gain in score."""
    costs, scores = {}, []
    for name, whole in (("list", "false"), ("whole", "true")):
        costs[name] = warm(
            "rnnlm-rescore", scratch, trial, *overrides, f"whole_graph={whole}", f"out={scratch / name}"
        )
        costs[name]["bleu"], best = result_of(scratch / name).get("bleu"), dict[int, float]()
        for one in HypothesisReader(rnnlm_jax.DecoderOutput([scratch / name])).lists():
            best[one.sentence] = max(one.total, best.get(one.sentence, -np.inf))
        scores.append(np.array(list(best.values())))
    return costs | {"ahead": (scores[1] - scores[0]).round(4).tolist()}


def graphs(keep: Path, scratch: Path) -> Figures:
    stages, lm = keep / "pydocs/stages", keep / "pydocs/stages/network-5"
    dev = rnnlm_jax.DecoderOutput(graphs=stages / "lists-5-dev/graphs")
    rnnlm_jax.tune(
        dev,
        [data_file("pydocs-en-es/dev.es")],
        scratch / "tuned",
        lms=[lm],
        config=rnnlm_jax.TuneConfig(features="added,LM0", max_rounds=1),
    )
    keys = (
        f"graphs={stages / 'lists-5-test/graphs'}",
        f"lm={lm}",
        f"weights={scratch / 'tuned'}",
        f"refs={data_file(TEXTS['pydocs'][1])}",
    )
    found = both_ways(scratch, "sentences=0:5", *keys)
    ahead = np.array(found.pop("ahead"))
    targets = [
        target("per cent that score at least as well", 100 * (ahead >= 0).mean().item(), at_least=95),
        target("seconds", found["whole"]["seconds"], at_most=found["list"]["seconds"]),
    ]
    return found | {"better": (ahead > 0).mean().item(), "targets": targets}


def lattices(_: Path, scratch: Path) -> Figures:
    """The network joins the lattice's n-gram, at a weight near that of its header."""
    (scratch / "weights").write_text("total 1\nRNNLM0 15\n")
    keys, found, targets = (f"lm={data_file('rnnlm-model/model')}", f"weights={scratch / 'weights'}"), {}, []
    for file in sorted(data_file("lattices").iterdir()):
        found[file.name] = both_ways(scratch, "size=2", f"graphs={file}", *keys)
        shutil.rmtree(scratch / "caches")
        found[file.name]["cold"] = cold = run_ours(
            "rnnlm-rescore",
            scratch / "caches",
            f"graphs={file}",
            *keys,
            "whole_graph=true",
            f"out={scratch / 'cold'}",
        )
        targets += [
            target(f"{file.name}: seconds", found[file.name]["whole"]["seconds"], at_most=10),
            target(f"{file.name}: GB", cold["peak_gb"], at_most=2),
            target(f"{file.name}: gain in score", found[file.name]["ahead"][0]),
        ]
    return found | {"targets": targets}


def best_alone(experiment_folder: Path) -> Figures:
    """The row that is best on dev among those with one network or mixture."""
    rows = (row for row in result_of(experiment_folder)["rows"] if row["lm"] not in ("ngram", "translation"))
    return max(rows, key=lambda row: row["dev_bleu"])


def search_seconds(system: Path, row: Figures, text: Sentences) -> list[float]:
    """For the best translations alone, once all is compiled: by the first pass, and with the row's model."""
    stages, order, config = system / "stages", row["order"], DecoderConfig()
    folders = {"phrases": stages / "phrases", "ngram": stages / f"ngram-{order}-modified_kneser_ney"}
    options_for, weights = (
        open_translator(folders, config),
        read_weights(stages / f"translator-{order}", "utf-8"),
    )
    inside = LoadedSystem(TranslatorArguments(system, lm=system / row["model"]))
    inside.config.size, seconds = 1, []
    for own in (text.select(slice(5)), text):
        began = time.monotonic()
        Decoder(options_for(own, None), config).decode(weights, 1)
        between = time.monotonic()
        inside.lists(own, None)
        seconds = [between - began, time.monotonic() - between]
    return seconds


def in_search(keep: Path, scratch: Path) -> Figures:
    found, targets = {}, []
    for task, names in TEXTS.items():
        (source, reference), system, row = map(data_file, names), keep / task, best_alone(keep / task)
        best = rnnlm_jax.translate(system, source, scratch / task, lm=system / row["model"]).best
        scores = rnnlm_jax.score_translations(best, [reference], baseline=system / row["translations"])
        ngram, inside = search_seconds(system, row, Sentences.of(Normalizer().read(source)))
        found[task] = {"row": row["name"], "seconds": [ngram, inside], "p_value": scores.p_values["bleu"]}
        targets += [
            target(f"{task}: test BLEU", scores.scores["bleu"], at_least=row["test_bleu"]),
            target(f"{task}: time over the n-gram's", inside / ngram, at_most=10),
        ]
    return found | {"targets": targets}


def learning(keep: Path, scratch: Path) -> Figures:
    found: Figures = {}
    for task, names in TEXTS.items():
        row = best_alone(keep / task)
        keys = [f"{key}={data_file(name)}" for key, name in zip(("text", "corrections"), names, strict=True)]
        cost = run_ours(
            "rnnlm-translate",
            scratch,
            f"system={keep / task}",
            f"lm={keep / task / row['model']}",
            *keys,
            f"out={scratch / task}",
        )
        found[task] = result_of(scratch / task) | cost
    return found | {"targets": []}


if __name__ == "__main__":
    run_benchmarks(
        __doc__, "keep", "where the experiments are", tuples, graphs, lattices, in_search, learning
    )
