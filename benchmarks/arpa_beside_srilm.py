"""Merge and prune n-gram models beside SRILM, load them in KenLM, and compare the figures with the targets.

    RNNLM_DATA=DATA python benchmarks/arpa_beside_srilm.py --srilm FOLDER --kenlm FOLDER

Run it on an idle Linux machine with 10 GB of free disk and memory. docs/benchmarks.md has the method.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from beside_peers import CLASSES_FROM_COUNTS, ROUNDS, program, target, texts_of
from ngrams_beside_kenlm import query
from programs import Figures, run_measured, run_ours, unpacked

import rnnlm_jax
from rnnlm_jax import DataConfig, NgramConfig
from rnnlm_jax.core.machine import describe_machine

THRESHOLDS = {"tourist": (1e-6, 1e-5, 1e-4), "ptb": (1e-8, 1e-7, 1e-6)}
EUROPARL_THRESHOLD = 1e-8


@dataclass(frozen=True)
class Work:
    """The peers' programs, and room to run them."""

    ngram: str
    kenlm: Path
    scratch: Path
    rounds: int


def header_counts(arpa: Path) -> list[int]:
    with arpa.open("rb") as file:
        header = file.read(1000)
    return [int(count) for count in re.findall(rb"ngram \d+=(\d+)", header)]


def compared(work: Work, ours: Path, theirs: Path, text: str) -> Figures:
    """Each toolkit's perplexity with its own file, and KenLM's with ours."""
    printed = subprocess.check_output(
        [work.ngram, "-order", "5", "-unk", "-lm", theirs, "-ppl", text], stderr=subprocess.DEVNULL, text=True
    )
    totals = rnnlm_jax.evaluate(rnnlm_jax.load(ours), text)
    perplexities = {
        "ours": totals.perplexity,
        "ours_with_oov": totals.perplexity_with_oov,
        "srilm_with_oov": float(re.findall(r" ppl= (\S+)", printed)[0]),
        "ours_in_kenlm": query(work.kenlm, ours, text),
    }
    build_binary, binary = program(str(work.kenlm / "build_binary")), work.scratch / "binary"
    subprocess.run([build_binary, "trie", ours, binary], check=True, capture_output=True)
    loads_theirs = not subprocess.run(
        [build_binary, "probing", theirs, binary], capture_output=True
    ).returncode
    counts = {"ours": header_counts(ours), "srilm": header_counts(theirs)}
    print(perplexities, counts, "" if loads_theirs else "KenLM refuses SRILM's file", flush=True)
    by_order = max(abs(one - other) / max(other, 1) for one, other in zip(*counts.values(), strict=True))
    return {
        "perplexities": perplexities,
        "ngrams": counts,
        "from_srilm": abs(perplexities["ours_with_oov"] / perplexities["srilm_with_oov"] - 1),
        "from_kenlm": abs(perplexities["ours"] / perplexities["ours_in_kenlm"] - 1),
        "kenlm_loads_srilm": loads_theirs,
        "total_from_srilm": abs(sum(counts["ours"]) / sum(counts["srilm"]) - 1),
        # Where KenLM refuses SRILM's file, ours must differ from it.
        "order_from_srilm": by_order if loads_theirs else 0,
    }


def accuracy_targets(cases: list[Figures]) -> list[Figures]:
    limits = {
        "from_srilm": ("perplexity's relative difference from SRILM's", 0.005),
        "total_from_srilm": ("n-gram count's relative difference from SRILM's", 0.01),
        "order_from_srilm": ("the same for each order, where KenLM loads SRILM's file", 0.01),
        "from_kenlm": ("perplexity's relative difference in KenLM", 1e-5),
    }
    return [target(name, max(case[key] for case in cases), at_most=at) for key, (name, at) in limits.items()]


def merged_and_pruned(task: str, work: Work) -> Figures:
    """A 5-gram of the text, a trigram of its first third and a 4-gram of its last, whose words differ."""
    scratch, texts = work.scratch, texts_of(task)
    # The peers take <unk> for the unknown word, and the Penn Treebank has it as an ordinary one.
    train, test = (Path(path).read_text().replace("<unk>", "UNK") for path in (texts.train, texts.test))
    (scratch / "test").write_text(test)
    lines = train.splitlines(keepends=True)
    third = len(lines) // 3
    for name, part, config in (
        ("kn5", lines, NgramConfig(5)),
        ("gt3", lines[:third], NgramConfig(3, "good_turing")),
        ("wb4", lines[-third:], NgramConfig(4, "witten_bell")),
    ):
        (scratch / "train").write_text("".join(part))
        rnnlm_jax.train_ngram(DataConfig(str(scratch / "train")), config, arpa=scratch / f"{name}.arpa")
    kn5, gt3, wb4 = (scratch / f"{name}.arpa" for name in ("kn5", "gt3", "wb4"))
    two = rnnlm_jax.mix([kn5, gt3], out=scratch / "two", weights=[0.7, 0.3]).folder
    three = rnnlm_jax.mix([kn5, gt3, wb4], out=scratch / "three", weights=[0.5, 0.3, 0.2]).folder
    models: dict[str, tuple[Path, list[object]]] = {
        "kn5": (kn5, ["-lm", kn5]),
        "gt3": (gt3, ["-lm", gt3]),
        "two": (two, ["-lm", kn5, "-mix-lm", gt3, "-lambda", 0.7]),
        "three": (three, ["-lm", kn5, "-mix-lm", gt3, "-mix-lm2", wb4, "-lambda", 0.5, "-mix-lambda2", 0.2]),
    }
    cases = []
    for name, (lm, options) in models.items():
        for threshold in (*([0] if lm.is_dir() else []), *THRESHOLDS[task]):
            ours = rnnlm_jax.export(lm, file=scratch / "ours.arpa", prune=threshold, overwrite=True)
            theirs = scratch / "srilm.arpa"
            order = 3 if lm == gt3 else 5
            command = [work.ngram, "-order", order, *options, "-prune", threshold, "-write-lm", theirs]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
            print(task, name, threshold, end=" ")
            figures = compared(work, ours, theirs, str(scratch / "test"))
            cases.append({"model": name, "prune": threshold, **figures})
    return {"cases": cases, "targets": accuracy_targets(cases)}


def europarl(work: Work) -> Figures:
    scratch, texts = work.scratch, texts_of("europarl")
    folder, arpa, ours, theirs = (scratch / name for name in ("kn5", "kn5.arpa", "ours.arpa", "srilm.arpa"))
    train = unpacked(texts.train, scratch / "train")
    run_ours("rnnlm-ngram", scratch, f"data.train={train}", f"out={folder}", f"arpa={arpa}")

    def prune(lm: Path) -> Figures:
        keys = ("overwrite=true", f"prune={EUROPARL_THRESHOLD}", f"file={ours}", f"out={scratch / 'out'}")
        with tempfile.TemporaryDirectory(dir=scratch) as caches:
            return run_ours("rnnlm-export", Path(caches), f"lm={lm}", *keys)

    srilm = [
        work.ngram,
        "-order",
        "5",
        "-unk",
        "-lm",
        arpa,
        "-prune",
        EUROPARL_THRESHOLD,
        "-write-lm",
        theirs,
    ]
    rounds = [
        {"folder": prune(folder), "arpa": prune(arpa), "srilm": run_measured(list(map(str, srilm)))}
        for _ in range(work.rounds)
    ]
    medians = {
        name: {cost: statistics.median(one[name][cost] for one in rounds) for cost in ("seconds", "peak_gb")}
        for name in rounds[0]
    }
    print(medians)
    figures = compared(work, ours, theirs, texts.test)
    speeds = [
        target(
            f"seconds to prune from the {name} over SRILM's",
            statistics.median(one[name]["seconds"] / one["srilm"]["seconds"] for one in rounds),
            at_most=1,
        )
        for name in ("arpa", "folder")
    ]
    return {"rounds": rounds, "medians": medians, **figures, "targets": speeds + accuracy_targets([figures])}


def networks(work: Work) -> Figures:
    """How near the ARPA files of a network, and of its mixture with a 5-gram, come to them on test text."""
    figures: Figures = {"targets": []}
    for task in THRESHOLDS:
        network, ngram, mixed, out = (
            work.scratch / f"{task}-{name}" for name in ("rnn", "kn5", "mix", "out")
        )
        texts = texts_of(task)
        settings = f"task={task}", "model.state=reset", CLASSES_FROM_COUNTS
        run_ours("rnnlm-train", work.scratch, *settings, f"out={network}")
        run_ours("rnnlm-ngram", work.scratch, f"task={task}", f"out={ngram}")
        rnnlm_jax.mix([network, ngram], texts.valid, mixed)
        figures[task] = {"kn5": json.loads((ngram / "result.json").read_bytes())["test"]["perplexity"]}
        sampled, refitted = work.scratch / f"{task}-network.arpa", work.scratch / f"{task}-refitted"
        for name, lm in (("network", network), ("mixture", mixed), ("refitted", refitted)):
            if lm == refitted:
                rnnlm_jax.mix([sampled, ngram], texts.valid, refitted)
            keys = (
                f"lm={lm}",
                "format=arpa",
                f"text={texts.test}",
                f"out={out}",
                f"file={work.scratch / f'{task}-{name}.arpa'}",
            )
            seconds = run_ours("rnnlm-export", work.scratch, *keys)["seconds"]
            result = json.loads((out / "result.json").read_bytes())
            figures[task][name] = {key: result[key]["perplexity"] for key in ("original", "exported")}
            figures[task][name] |= {
                "seconds": seconds,
                "ngrams": sum(result["ngrams"]),
                "words": result["sampled_words"],
            }
        print(task, figures[task], flush=True)
    return figures


TASKS: dict[str, Callable[[Work], Figures]] = {
    **{task: partial(merged_and_pruned, task) for task in THRESHOLDS},
    "europarl": europarl,
    "networks": networks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--srilm", type=Path, required=True, help="holds ngram")
    parser.add_argument("--kenlm", type=Path, required=True, help="holds query and build_binary")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="of timing")
    parser.add_argument("--out", type=Path, default=Path("outputs", "arpa_beside_srilm.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    ngram = program(str(arguments.srilm / "ngram"))
    report: Figures = {"version": 1, "machine": describe_machine()}
    for name in arguments.tasks:
        with tempfile.TemporaryDirectory() as scratch:
            report[name] = TASKS[name](Work(ngram, arguments.kenlm, Path(scratch), arguments.rounds))
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
        for row in report[name]["targets"]:
            print(f"{name}: {row['name']}: {row['measured']} ({'met' if row['met'] else 'MISSED'})")


if __name__ == "__main__":
    main()
