"""TER beside sacreBLEU's, in one process, after compiling. Both must give the same statistics.

usage: python benchmarks/ter.py NBEST REFERENCES    (a Moses list with ids from 0)
"""

import sys
import time
from itertools import islice

import numpy as np
from sacrebleu.metrics import TER

from rnnlm_jax import MetricOptions
from rnnlm_jax.metrics.measures import Measures
from rnnlm_jax.text.reading import read_lines


def compare(label: str, sentences: list[int], hypotheses: list[str], references: list[str]) -> None:
    began = time.perf_counter()
    ours = Measures([references], MetricOptions())["ter"].statistics(np.array(sentences), hypotheses)
    between = time.perf_counter()
    theirs = TER().corpus_score(hypotheses, [[references[sentence] for sentence in sentences]])
    seconds = between - began, time.perf_counter() - between
    if ours[:, 0].sum() != theirs.num_edits:
        raise SystemExit(f"{label}: {ours[:, 0].sum()} edits, and sacreBLEU has {theirs.num_edits}.")
    print(f"{label}: {seconds[0]:.3f} s, sacreBLEU {seconds[1]:.1f} s, {seconds[1] / seconds[0]:.0f} times")


def main(nbest: str, reference_file: str) -> None:
    references = list(read_lines(reference_file))
    rows = (line.split("|||") for line in read_lines(nbest))
    distinct = dict.fromkeys((int(row[0]), row[1].strip()) for row in rows)
    sentences, hypotheses = map(list, zip(*islice(distinct, 3000), strict=True))
    Measures([references], MetricOptions())["ter"].statistics(np.array(sentences[:50]), hypotheses[:50])
    compare("3,000 distinct hypotheses", sentences, hypotheses, references)
    best = dict(reversed(list(distinct)))
    long_lines = [
        " ".join(" ".join(side).split()[:1000]) for side in ([best[n] for n in sorted(best)], references)
    ]
    compare("one line of 1,000 words", [0], long_lines[:1], long_lines[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
