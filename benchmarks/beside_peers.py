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

EUROPARL_TENTH = "train.max_steps=1700"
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
    texts = texts_of("ptb")
    ours, faster = in_turn(
        lambda: train_ours("ptb", texts, work.folder()),
        lambda: train_faster_rnnlm(work.faster_rnnlm, texts, work.folder(), hidden=200),
    )
    rnnlm = train_rnnlm(work.rnnlm, texts, work.folder(), "-hidden 200 -class 100 -bptt 4")
    pytorch = train_pytorch(work.pytorch, texts, work.folder(), "--hidden 200 --streams 64 --epochs 10")
    reached = seconds_to_reach(ours, rnnlm=rnnlm, faster_rnnlm=faster, pytorch=pytorch)
    share = reached["rnnlm"] and reached["rnnlm"] / rnnlm["seconds"]
    targets = [
        target("words/s over rnnlm's", speed_ratio(ours, rnnlm), at_least=6),
        target("words/s over faster-rnnlm's", speed_ratio(ours, faster), at_least=1.5),
        target("share of rnnlm's time to reach its validation perplexity", share, at_most=1 / 8),
        target("test perplexity", ours["test_perplexity"], at_most=1.01 * 130.6),
    ]
    runs = {"ours": ours, "rnnlm": rnnlm, "faster-rnnlm": faster, "pytorch": pytorch}
    return {"runs": runs, "seconds_to_reach": reached, "targets": targets}


def europarl(work: Work) -> Figures:
    """A tenth of an epoch, with the whole text's vocabulary."""
    texts = texts_of("europarl")
    plain = texts._replace(train=unpacked(texts.train, work.folder() / "train"))
    ours, faster = in_turn(
        lambda: train_ours("europarl", texts, work.folder(), EUROPARL_TENTH),
        lambda: train_faster_rnnlm(work.faster_rnnlm, plain, work.folder(), hidden=400, parts=10),
    )
    rnnlm = time_rnnlm(work.rnnlm, plain, work.folder(), "-hidden 400 -class 400 -bptt 4", seconds=120)
    pytorch = train_pytorch(work.pytorch, texts, work.folder(), "--hidden 400 --streams 128 --epochs 0.1")
    targets = [
        target("words/s over rnnlm's", speed_ratio(ours, rnnlm), at_least=7),
        target("words/s over faster-rnnlm's", speed_ratio(ours, faster), at_least=1.2),
        target("peak memory, GB", ours["peak_gb"], at_most=2.16),
    ]
    runs = {"ours": ours, "rnnlm": rnnlm, "faster-rnnlm": faster, "pytorch": pytorch}
    return {"runs": runs, "targets": targets}


def random_words(work: Work, config: BenchConfig) -> Figures:
    return bench(config, work.folder()).rows[0]


def scaling(work: Work) -> Figures:
    def on_cores(count: int, task: str, limit: str) -> Figures:
        return train_ours(task, texts_of(task), work.folder(), limit, f"devices={count}", cores=count)

    runs: Figures = {}
    targets = []
    for task, limit in (("ptb", "train.max_epochs=2"), ("europarl", "train.max_steps=400")):
        one, two = in_turn(*(partial(on_cores, count, task, limit) for count in (1, 2)))
        runs |= {f"{task}, one core": one, f"{task}, two cores": two}
        targets.append(target(f"{task}: two devices over one", speed_ratio(two, one), at_least=1.6))
    configs = (
        BenchConfig(vocabulary_size=(100_000,)),
        BenchConfig(),
        BenchConfig(tokens=10 * BenchConfig.tokens),
    )
    large, small, long = in_turn(*(partial(random_words, work, config) for config in configs))
    runs |= {"random words": small, "ten times the vocabulary": large, "ten times the text": long}
    targets += [
        target("slowdown with ten times the vocabulary", speed_ratio(small, large), at_most=4),
        target("words/s with ten times the text, as a share", speed_ratio(long, small), at_least=1),
    ]
    return {"runs": runs, "targets": targets}


def europarl_epoch(work: Work) -> Figures:
    ours = train_ours("europarl", texts_of("europarl"), work.folder(), "train.max_epochs=1")
    targets = [
        target("validation perplexity", ours["valid_perplexity"], at_most=1.01 * 56.8),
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
    targets = [target(name, run["share_of_product_rate"], at_least=0.55) for name, run in runs.items()]
    return {"runs": runs, "targets": targets}


COMPARISONS: dict[str, Callable[[Work], Figures]] = {
    compare.__name__: compare for compare in (tourist, ptb, europarl, scaling, matmul_share, europarl_epoch)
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
