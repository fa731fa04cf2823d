"""Train rnnlm-jax and its peers in turn on the real corpora, and compare them with the targets.

    RNNLM_DATA=DATA python benchmarks/beside_peers.py --rnnlm BINARY --faster-rnnlm BINARY --pytorch PYTHON

Run it on an idle Linux machine with two cores, or under `taskset -c 0,1`. docs/benchmarks.md has the method.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil
from programs import (
    Figures,
    Texts,
    time_faster_rnnlm,
    time_rnnlm,
    train_faster_rnnlm,
    train_ours,
    train_pytorch,
    train_rnnlm,
    unpacked,
)

from rnnlm_jax import BenchConfig, DataConfig, ModelConfig, RunConfig, bench
from rnnlm_jax.core.machine import describe_machine
from rnnlm_jax.text.tasks import locate_texts

CLASSES_FROM_COUNTS = "model.learn_classes=false"
ROUNDS = 3


@dataclass(frozen=True)
class Work:
    """The peers' programs, and room to run them."""

    rnnlm: str
    faster_rnnlm: str
    pytorch: str
    scratch: Path

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def texts_of(task: str) -> Texts:
    return Texts(*(str(Path(str(path)).absolute()) for path in locate_texts(DataConfig(corpus=task))))


def target(
    name: str, measured: float | None, *, at_least: float = 0, at_most: float | None = None
) -> Figures:
    met = measured is not None and measured >= at_least and (at_most is None or measured <= at_most)
    bound = {"at_least": at_least} if at_most is None else {"at_most": at_most}
    return {"name": name, "measured": measured, **bound, "met": met}


def in_turn(*programs: Callable[[], Figures]) -> list[Figures]:
    """Each one's run of median speed, with its `rounds`: a shared machine's speed drifts within minutes."""
    rounds = [[run() for run in programs] for _ in range(ROUNDS)]
    return [
        sorted(runs, key=lambda run: run["words_per_second"])[ROUNDS // 2]
        | {"rounds": [run["words_per_second"] for run in runs]}
        for runs in zip(*rounds, strict=True)
    ]


def speed_ratio(one: Figures, other: Figures) -> float:
    """Round by round, if they ran in turn."""
    if "rounds" in one and "rounds" in other:
        return float(statistics.median(a / b for a, b in zip(one["rounds"], other["rounds"], strict=True)))
    return float(one["words_per_second"] / other["words_per_second"])


def seconds_to_reach(ours: Figures, **peers: Figures) -> dict[str, float | None]:
    """From our start to the first validation that is as good as each peer's final one."""
    return {
        name: next(
            (e["seconds"] for e in ours["epochs"] if e["valid_perplexity"] <= peer["valid_perplexity"]), None
        )
        for name, peer in peers.items()
    }


def tourist(work: Work) -> Figures:
    texts = texts_of("tourist")
    ours = train_ours("tourist", texts, work.folder())
    rnnlm = train_rnnlm(work.rnnlm, texts, work.folder(), "-hidden 50 -class 200 -bptt 5 -independent")
    targets = [target("test perplexity", ours["test_perplexity"], at_most=2.87)]
    reached = seconds_to_reach(ours, rnnlm=rnnlm)
    return {"runs": {"ours": ours, "rnnlm": rnnlm}, "seconds_to_reach": reached, "targets": targets}


def ptb(work: Work) -> Figures:
    """Each program to its end."""
    texts = texts_of("ptb")
    ours = train_ours("ptb", texts, work.folder())
    peers = {
        "rnnlm": train_rnnlm(work.rnnlm, texts, work.folder(), "-hidden 200 -class 100 -bptt 4"),
        "faster_rnnlm": train_faster_rnnlm(work.faster_rnnlm, texts, work.folder(), hidden=200),
        "pytorch": train_pytorch(work.pytorch, texts, work.folder(), "--hidden 200 --streams 64 --epochs 10"),
    }
    targets = [target("test perplexity", ours["test_perplexity"], at_most=120)]
    return {
        "runs": {"ours": ours, **peers},
        "seconds_to_reach": seconds_to_reach(ours, **peers),
        "targets": targets,
    }


def speed(work: Work) -> Figures:
    """Words/s over some seconds of training, with the whole text's vocabulary."""
    runs: Figures = {}
    targets = []
    for task, hidden, classes, steps, pytorch_options, least_ratio, least_scaling in (
        ("ptb", 200, 100, 450, "--streams 64 --epochs 0.3", 2.5, 1.6),
        ("europarl", 400, 400, 90, "--streams 128 --epochs 0.003", 2.0, 1.8),
    ):
        texts = plain = texts_of(task)
        if texts.train.endswith(".xz"):
            plain = texts._replace(train=unpacked(texts.train, work.folder() / "train"))

        def ours(cores: int, task: str = task, steps: int = steps) -> Figures:
            keys = (CLASSES_FROM_COUNTS, f"train.max_steps={steps}", f"devices={cores}")
            return train_ours(task, texts_of(task), work.folder(), *keys, cores=cores, caches=work.scratch)

        def peer(plain: Texts = plain, hidden: int = hidden) -> Figures:
            return time_faster_rnnlm(work.faster_rnnlm, plain, work.folder(), hidden, 6)

        two, faster, one = in_turn(partial(ours, 2), peer, partial(ours, 1))
        rnnlm = time_rnnlm(work.rnnlm, plain, work.folder(), f"-hidden {hidden} -class {classes} -bptt 4", 10)
        pytorch = train_pytorch(work.pytorch, texts, work.folder(), f"--hidden {hidden} {pytorch_options}")
        by_name = {
            "ours": two,
            "ours, one core": one,
            "faster-rnnlm": faster,
            "rnnlm": rnnlm,
            "pytorch": pytorch,
        }
        runs |= {f"{task}, {name}": run for name, run in by_name.items()}
        targets += [
            target(f"{task}: words/s over faster-rnnlm's", speed_ratio(two, faster), at_least=least_ratio),
            target(f"{task}: two cores over one", speed_ratio(two, one), at_least=least_scaling),
        ]
    return {"runs": runs, "targets": targets}


def random_words(work: Work, config: BenchConfig) -> Figures:
    return bench(config, work.folder()).rows[0]


def scaling(work: Work) -> Figures:
    configs = (
        BenchConfig(vocabulary_size=(100_000,)),
        BenchConfig(),
        BenchConfig(tokens=10 * BenchConfig.tokens),
    )
    large, small, long = in_turn(*(partial(random_words, work, config) for config in configs))
    runs = {"random words": small, "ten times the vocabulary": large, "ten times the text": long}
    targets = [
        target("slowdown with ten times the vocabulary", speed_ratio(small, large), at_most=4),
        target("words/s with ten times the text, as a share", speed_ratio(long, small), at_least=1),
    ]
    return {"runs": runs, "targets": targets}


def europarl_epoch(work: Work) -> Figures:
    ours = train_ours("europarl", texts_of("europarl"), work.folder(), "train.max_epochs=1")
    targets = [
        target("validation perplexity", ours["valid_perplexity"], at_most=50),
        target("peak memory, GB", ours["peak_gb"], at_most=2.14),
    ]
    return {"runs": {"ours": ours}, "targets": targets}


def matmul_share(work: Work) -> Figures:
    configs = {
        "elman": BenchConfig(hidden=(400,)),
        "lstm": BenchConfig(hidden=(400,), run=RunConfig(model=ModelConfig(name="lstm"))),
        "full softmax": BenchConfig(classes=(1,)),
    }
    rows = in_turn(*(partial(random_words, work, config) for config in configs.values()))
    runs = dict(zip(configs, rows, strict=True))
    targets = [target(name, run["share_of_matmul_rate"], at_least=0.55) for name, run in runs.items()]
    return {"runs": runs, "targets": targets}


COMPARISONS: dict[str, Callable[[Work], Figures]] = {
    compare.__name__: compare for compare in (speed, tourist, ptb, scaling, matmul_share, europarl_epoch)
}


def program(name: str) -> str:
    if (found := shutil.which(name)) is None:
        raise argparse.ArgumentTypeError(f"{name} is not a program")
    return str(Path(found).absolute())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rnnlm", type=program, required=True, help="the rnnlm binary")
    parser.add_argument("--faster-rnnlm", type=program, required=True, help="the faster-rnnlm binary")
    parser.add_argument("--pytorch", type=program, required=True, help="a Python with PyTorch and NumPy")
    parser.add_argument("--tasks", nargs="+", choices=COMPARISONS, default=list(COMPARISONS))
    parser.add_argument("--out", type=Path, default=Path("outputs/beside_peers.json"))
    arguments = parser.parse_args()
    arguments.out.parent.mkdir(parents=True, exist_ok=True)

    report: Figures = {"version": 1, "machine": describe_machine()}
    for task in arguments.tasks:
        psutil.cpu_times_percent()
        with tempfile.TemporaryDirectory() as scratch:
            work = Work(arguments.rnnlm, arguments.faster_rnnlm, arguments.pytorch, Path(scratch))
            report[task] = COMPARISONS[task](work)
        # On a virtual machine, the time that other guests took shows how idle it really was.
        report[task]["stolen_cpu_percent"] = getattr(psutil.cpu_times_percent(), "steal", None)
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
    for task in arguments.tasks:
        for name, run in report[task]["runs"].items():
            perplexity = (
                f", valid perplexity {run['valid_perplexity']:.2f}" if "valid_perplexity" in run else ""
            )
            print(f"{task}: {name}: {run['words_per_second']:,.0f} words/s{perplexity}")
        for row in report[task]["targets"]:
            print(f"{task}: {row['name']}: {row['measured']} ({'met' if row['met'] else 'MISSED'})")


if __name__ == "__main__":
    main()
