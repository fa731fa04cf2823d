"""Time the encoding of one corpus in each format that it may be stored in, and in more and more shards.

    RNNLM_DATA=DATA python benchmarks/corpora.py

It needs the `parquet` extra, and an idle machine. docs/benchmarks.md has the method.
"""

import csv
import json
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from beside_peers import target, texts_of
from command_line import run_benchmarks
from programs import Figures, run_measured

from rnnlm_jax.text.reading import read_lines

LINES, ROUNDS = 400_000, 3
_ENCODE = """import sys
from rnnlm_jax.text.config import DataConfig
from rnnlm_jax.text.dataset import load_texts
load_texts(DataConfig(sys.argv[1]))"""


def sentences() -> list[str]:
    return list(islice(read_lines(texts_of("europarl").train), LINES))


def costs(texts: dict[str, Path]) -> dict[str, Figures]:
    """Each one's median seconds and peak memory, as a process with an empty cache. They take turns."""

    def cost(text: Path) -> Figures:
        with tempfile.TemporaryDirectory() as cache:
            return run_measured([sys.executable, "-c", _ENCODE, str(text)], RNNLM_CACHE=cache)

    rounds = [{name: cost(text) for name, text in texts.items()} for _ in range(ROUNDS)]
    medians = {
        name: {key: statistics.median(one[name][key] for one in rounds) for key in ("seconds", "peak_gb")}
        for name in texts
    }
    for name, figures in medians.items():
        print(f"{name}: {figures['seconds']:.2f} s, {figures['peak_gb']:.3f} GB")
    return medians


def formats(scratch: Path) -> Figures:
    lines = sentences()
    records = [{"id": number, "text": line} for number, line in enumerate(lines)]
    texts = {name: scratch / f"text.{name}" for name in ("txt", "jsonl", "parquet", "csv")}
    texts["txt"].write_text("\n".join(lines), "utf-8")
    texts["jsonl"].write_text("\n".join(map(json.dumps, records)), "utf-8")
    pq.write_table(pa.Table.from_pylist(records), texts["parquet"])
    with texts["csv"].open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(lines)])
    found = costs(texts)
    targets = [
        target(
            f"{name}: speed over plain text's",
            found["txt"]["seconds"] / found[name]["seconds"],
            at_least=least,
        )
        for name, least in (("jsonl", 0.5), ("parquet", 1))
    ]
    return found | {"targets": targets}


def shards(scratch: Path) -> Figures:
    lines, size = sentences(), LINES // 1000
    texts = {"plain": scratch / "plain", "100 shards": scratch / "100", "1,000 shards": scratch / "1000"}
    texts["plain"].write_text("\n".join(lines), "utf-8")
    for count in (100, 1000):
        (scratch / str(count)).mkdir()
        for number in range(count):
            (scratch / str(count) / f"{number}.txt").write_text(
                "\n".join(lines[number * size : (number + 1) * size]), "utf-8"
            )
    found = costs(texts)
    plain, tenth, whole = found.values()
    targets = [
        target("time over that of a tenth of the shards", whole["seconds"] / tenth["seconds"], at_most=11),
        target("memory over the plain file's", whole["peak_gb"] / plain["peak_gb"], at_most=1),
    ]
    return found | {"targets": targets}


if __name__ == "__main__":
    run_benchmarks(__doc__, None, "", formats, shards)
