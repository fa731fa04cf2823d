"""Running each trainer in an empty folder, and reading its figures."""

import json
import lzma
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.dataset import load_dataset

Figures = dict[str, Any]
_RNNLM_OPTIONS = "-bptt-block 10 -rand-seed 1 -debug 2 -binary"
# A program's peak memory starts at its parent's, so it gets a small parent.
_PRINT_COST = """import resource, subprocess, sys, time
began = time.monotonic()
subprocess.check_call(sys.argv[1:], stdout=sys.stderr)
print(time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Texts(NamedTuple):
    train: str
    valid: str
    test: str


def unpacked(packed: str, plain: Path) -> str:
    with lzma.open(packed) as source, plain.open("wb") as sink:
        shutil.copyfileobj(source, sink)
    return str(plain)


def run_measured(command: list[str], **environment: str) -> Figures:
    seconds, peak_kb = subprocess.check_output(
        [sys.executable, "-c", _PRINT_COST, *command], env=os.environ | environment
    ).split()
    return {"seconds": float(seconds), "peak_gb": int(peak_kb) * 1024 / 1e9}


def run_ours(name: str, caches: Path, *overrides: str, cores: int | None = None) -> Figures:
    """With its `caches` in a new folder, encoding and compiling count."""
    command = [str(Path(sys.executable).with_name(name)), *overrides]
    if cores:
        command = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *command]
    variables = ("RNNLM_CACHE", "JAX_COMPILATION_CACHE_DIR", "NUMBA_CACHE_DIR")
    return run_measured(command, **{variable: str(caches / variable) for variable in variables})


def train_ours(
    task: str,
    texts: Texts,
    folder: Path,
    *overrides: str,
    cores: int | None = None,
    caches: Path | None = None,
) -> Figures:
    files = [f"data.{part}={path}" for part, path in texts._asdict().items()]
    cost = run_ours(
        "rnnlm-train",
        caches or folder,
        f"task={task}",
        f"out={folder / 'run'}",
        *files,
        *overrides,
        cores=cores,
    )
    result = json.loads((folder / "run/result.json").read_text())
    return {
        **{key: result[key] for key in ("words_per_second", "vocabulary_size", "devices", "epochs")},
        **cost,
        "valid_perplexity": result["valid"]["perplexity"],
        "test_perplexity": result["test"]["perplexity"],
    }


def train_rnnlm(binary: str, texts: Texts, folder: Path, options: str) -> Figures:
    began = time.monotonic()
    log = _train(binary, texts, folder, f"{_RNNLM_OPTIONS} {options}")
    seconds = time.monotonic() - began
    rates = _numbers(r"Words/sec: ([\d.]+)\s+VALID", log)
    return {
        "words_per_second": statistics.harmonic_mean(rates),
        "seconds": seconds,
        "epochs": len(rates),
        **{
            f"{part}_perplexity": _numbers(r"PPL net: ([\d.]+)", _test(binary, folder, part))[0]
            for part in ("valid", "test")
        },
    }


def time_rnnlm_on_list(binary: str, texts: Texts, folder: Path, options: str) -> Callable[[], Figures]:
    """Trains for one pass, since the weights do not matter here. `texts.test` has lines of `id words`."""
    _train(binary, texts, folder, f"{_RNNLM_OPTIONS} {options} -one-iter")

    def score() -> Figures:
        began = time.monotonic()
        command = [binary, "-rnnlm", "model", "-test", "test", "-nbest", "-debug", "0"]
        scores = subprocess.check_output(command, cwd=folder).split()
        return {"seconds": time.monotonic() - began, "hypotheses": len(scores)}

    return score


def _last_rate(binary: str, texts: Texts, folder: Path, options: str, pattern: str, seconds: float) -> float:
    """The rate that a peer prints after `seconds` of training."""
    reports: list[float] = []

    def enough(line: str) -> bool:
        if re.search(pattern, line):
            reports.append(time.monotonic())
        return bool(reports) and reports[-1] - reports[0] >= seconds

    return _numbers(pattern, _train(binary, texts, folder, options, enough))[-1]


def time_rnnlm(binary: str, texts: Texts, folder: Path, options: str, seconds: float) -> Figures:
    options = f"{_RNNLM_OPTIONS} {options}"
    return {"words_per_second": _last_rate(binary, texts, folder, options, r"Words/sec: ([\d.]+)", seconds)}


def time_faster_rnnlm(binary: str, texts: Texts, folder: Path, hidden: int, seconds: float) -> Figures:
    thousands = _last_rate(
        binary, texts, folder, f"-hidden {hidden} -threads 2", r"([\d.]+) Kwords/sec", seconds
    )
    return {"words_per_second": 1000 * thousands}


def train_faster_rnnlm(binary: str, texts: Texts, folder: Path, hidden: int) -> Figures:
    began = time.monotonic()
    log = _train(binary, texts, folder, f"-hidden {hidden} -threads 2")
    rates = _numbers(r"([\d.]+) Kwords/sec +entropy \(bits\) valid", log)
    figures = {
        "words_per_second": 1000 * statistics.harmonic_mean(rates),
        "seconds": time.monotonic() - began,
    }
    return figures | {
        f"{part}_perplexity": 2 ** _numbers(r"Test entropy ([\d.]+)", _test(binary, folder, part))[0]
        for part in ("valid", "test")
    }


def train_pytorch(python: str, texts: Texts, folder: Path, options: str) -> Figures:
    """On our word ids, so that both programs score the same tokens."""
    dataset = load_dataset(DataConfig(*texts))
    for part in Texts._fields:
        corpus = getattr(dataset, part)
        ids = dataset.vocabulary.encode(corpus.types).astype(np.int32)
        np.save(folder / f"{part}.npy", ids[corpus.take(np.arange(corpus.tokens))])
    script = Path(__file__).with_name("pytorch_model.py")
    return dict(json.loads(subprocess.check_output([python, str(script), str(folder), *options.split()])))


def _train(
    binary: str, texts: Texts, folder: Path, options: str, enough: Callable[[str], bool] = lambda _: False
) -> str:
    # rnnlm cuts long paths and breaks at spaces, so it gets short links.
    for name, path in texts._asdict().items():
        (folder / name).symlink_to(path)
    command = [binary, *f"-train train -valid valid -rnnlm model {options}".split()]
    lines = []
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            lines.append(line)
            if enough(line):
                process.kill()
                break
    return "".join(lines)


def _test(binary: str, folder: Path, name: str) -> str:
    command = [binary, "-rnnlm", "model", "-test", name]
    return subprocess.check_output(command, cwd=folder, stderr=subprocess.STDOUT, text=True)


def _numbers(pattern: str, log: str) -> list[float]:
    if not (found := re.findall(pattern, log)):
        sys.exit(f"A peer did not print its figures:\n{log[-2000:]}")
    return [float(number) for number in found]
