"""Rescore and tune the lists of a real Moses run, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/rescoring.py

Run it on an idle Linux machine with two cores. docs/benchmarks.md has the method.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path

from beside_peers import CLASSES_FROM_COUNTS, target
from command_line import run_benchmarks
from programs import Figures, run_ours

from rnnlm_jax import DecoderOutput, TuneConfig, evaluate, load, rescore, tune
from rnnlm_jax.hypotheses.reader import HypothesisReader

SEEDS = range(1, 6)
HALVES = range(500), range(500, 999)
SMALL_NETWORK = ("model.hidden=100", "model.classes=150")


def moses_file(name: str) -> Path:
    return Path(os.environ["RNNLM_DATA"], "moses-en-sw", name).absolute()


def from_cold(command: str, scratch: Path, *overrides: str) -> Figures:
    with tempfile.TemporaryDirectory(dir=scratch) as caches:
        return run_ours(command, Path(caches), *overrides)


def train_network(folder: Path, *sizes: str) -> Figures:
    texts = f"data.train={moses_file('train.sw')}", f"data.valid={moses_file('heldout.sw')}"
    classes = () if "recipe=rescoring" in sizes else (CLASSES_FROM_COUNTS,)
    return run_ours("rnnlm-train", folder.parent, *texts, *classes, *sizes, f"out={folder}")


def held_out_gain(
    scored: Path, scratch: Path, halves: tuple[range, ...] = HALVES
) -> tuple[list[Figures], float]:
    """Tune on the first half under each seed, and score the second."""
    refs = [moses_file("dev.sw")]
    held_out = []
    for seed in SEEDS:
        tuned = tune(
            DecoderOutput([scored], sentences=halves[0]),
            refs,
            scratch / "tuned",
            config=TuneConfig(seed=seed, method="simplex"),
            overwrite=True,
        )
        after = rescore(
            DecoderOutput([scored], sentences=halves[1]),
            scratch / "after",
            weights=tuned.folder,
            refs=refs,
        )
        held_out.append({"before": after.bleu_before, "after": after.bleu, "oracle": after.bleu_oracle})
    gain = statistics.mean((one["after"] or 0) - (one["before"] or 0) for one in held_out)
    return held_out, gain


def default_network(scratch: Path) -> Figures:
    train_network(scratch / "network")
    scored = rescore(
        DecoderOutput([moses_file("run7.best100.out.gz")]), scratch / "scored", lms=[scratch / "network"]
    )
    held_out, gain = held_out_gain(scored.folder, scratch)
    return {
        "held_out": held_out,
        "targets": [target("BLEU gained on held-out sentences", gain, at_least=0.6)],
    }


def recipe(scratch: Path) -> Figures:
    """Forward and backward networks. Each half of the list is scored under weights tuned on the other."""
    figures: Figures = {}
    networks = [scratch / direction for direction in ("forward", "backward")]
    for folder in networks:
        seconds = train_network(folder, "recipe=rescoring", f"model.direction={folder.name}")["seconds"]
        by_words = evaluate(load(folder), moses_file("heldout.sw")).word_perplexity
        figures[folder.name] = {"seconds": seconds, "word_perplexity": by_words}
    scored = rescore(DecoderOutput([moses_file("run7.best100.out.gz")]), scratch / "scored", lms=networks)
    both_ways = [held_out_gain(scored.folder, scratch, halves) for halves in (HALVES, HALVES[::-1])]
    targets = [
        target("BLEU gained by the recipe", statistics.mean(gain for _, gain in both_ways), at_least=0.9),
        target(
            "seconds to train one", max(figures[folder.name]["seconds"] for folder in networks), at_most=1200
        ),
    ]
    return figures | {"both_ways": both_ways, "targets": targets}


def rescoring(scratch: Path) -> Figures:
    run, refs = moses_file("run7.best100.out.gz"), [moses_file("dev.sw")]
    network, scored, large = (scratch / name for name in ("network", "scored", "large"))
    train_network(network, *SMALL_NETWORK)
    rescore(DecoderOutput([run]), scored, lms=[network])
    held_out, gain = held_out_gain(scored, scratch)

    # Eleven copies of the list and its references, under new ids.
    hypotheses = list(HypothesisReader(DecoderOutput([run])).lists())
    with large.open("w", encoding="utf-8") as file:
        for copy in range(11):
            file.writelines(
                f"{999 * copy + h.sentence} |||{h.line().partition('|||')[2]}" for h in hypotheses
            )
    (scratch / "refs").write_bytes(refs[0].read_bytes() * 11)
    million = from_cold(
        "rnnlm-rescore",
        scratch,
        f"nbest={large}",
        f"lm={network}",
        f"refs={scratch / 'refs'}",
        f"out={scratch / 'million'}",
    )
    targets = [
        target("BLEU gained on held-out sentences", gain, at_least=0.6),
        target("peak memory with over a million hypotheses, GB", million["peak_gb"], at_most=2),
    ]
    return {"held_out": held_out, "million": million, "targets": targets}


def tuning(scratch: Path) -> Figures:
    run, refs = moses_file("run3.best100.out.gz"), moses_file("dev.sw")
    from_ranking = [
        tune(DecoderOutput([run]), [refs], config=TuneConfig(seed=seed, method="simplex")).bleu
        for seed in SEEDS
    ]
    from_random = []
    for seed in SEEDS:
        cost = from_cold(
            "rnnlm-tune",
            scratch,
            f"nbest={run}",
            f"refs={refs}",
            "features=listed",
            "method=simplex",
            f"seed={seed}",
            f"out={scratch}",
            "overwrite=true",
        )
        from_random.append(cost | {"bleu": json.loads((scratch / "result.json").read_text())["bleu"]})
    targets = [
        target("least BLEU from the decoder's ranking", min(from_ranking), at_least=32.9),
        target("least BLEU from random weights", min(one["bleu"] for one in from_random), at_least=32.7),
        target(
            "seconds for the latter", statistics.median(one["seconds"] for one in from_random), at_most=20
        ),
    ]
    return {"from_ranking": from_ranking, "from_random": from_random, "targets": targets}


if __name__ == "__main__":
    run_benchmarks(__doc__, None, "", rescoring, default_network, recipe, tuning)
