"""Thot's word graphs, which we also write."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from rnnlm_jax.core.files import naming
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, UNLABELLED, finite
from rnnlm_jax.hypotheses.formats.lines import Lines, thot_components, thot_header, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, spoken_words
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureWeights, column_weights

NAME = "Thot's .wg"
_THOT_LINE = re.compile(r"[\d\s]*$|\s*\d+\s+\d+\s+[-+]?(\.?\d|nan|inf)", re.IGNORECASE)


def recognises(opening: list[str]) -> bool:
    """A file begins with a line of final states, unless there are none, and then arcs."""
    return all(map(_THOT_LINE.match, opening[: 2 if opening and opening[0].strip().isdecimal() else 1]))


def read(lines: Lines) -> Iterator[tuple[None, Graph]]:
    yield None, _graph(lines)


def _graph(lines: Lines) -> Graph:
    header: list[tuple[str, float]] = []
    finals: list[int] | None = None
    arcs: list[Arc] = []
    names, totals, rows = [], [], []
    for line in lines:
        fields = re.findall("[^ \t]+", line)
        if fields[0][0] == "#":
            header = header or thot_header(line)
            names = [name for name, _ in header]
        elif finals is None and not arcs and all(map(str.isdecimal, fields)):
            finals = [whole_number(field, "state") for field in fields]
        elif len(fields) < 3:
            raise ValueError("expected an arc: from, to, score and words")
        else:
            values, words = [], fields[3:]
            if words[:1] == [SEPARATOR]:
                if SEPARATOR not in words[1:]:
                    raise ValueError(f"the components are not closed by {SEPARATOR}")
                end = words.index(SEPARATOR, 1)
                values, words = thot_components(" ".join(words[1:end]), names), words[end + 1 :]
                names = names or [UNLABELLED] * len(values)
            source, target = (whole_number(field, "state") for field in fields[:2])
            arcs.append(Arc(source, target, spoken_words(words)))
            totals.append(finite(fields[2]))
            rows.append(values)
    names = names if any(rows) else []
    features = np.array([row or [0.0] * len(names) for row in rows]).reshape(len(rows), len(names))
    decoder_weights = [weight for _, weight in header] if header and names else None
    if not arcs:
        warn(
            f"{lines.path} has no arcs: its translation is empty. Unless its source is too, decode it again."
        )
    return Graph(
        str(lines.path),
        0,
        (finals or []) if arcs else [0],
        arcs,
        np.array(totals),
        names,
        features,
        decoder_weights,
    )


def write_thot_graph(graph: Graph, weights: FeatureWeights | None, path: Path) -> None:
    """Write `graph` with its arcs scored by `weights`, or else as they were.

    If the weights use the old total or the length, those are written as further components.
    """
    names, features, totals = graph.names, graph.features, graph.totals
    header = graph.decoder_weights
    if weights is not None or header is None:
        weights = weights or FeatureWeights()
        totals = graph.arc_scores(weights)
        header = column_weights(weights, names)
        lengths = np.array([len(arc.words) for arc in graph.arcs])
        length_weight = weights.features.get(LENGTH, [0.0])[0]
        for name, weight, column in (
            ("score", weights.total, graph.totals),
            ("length", length_weight, lengths),
        ):
            if weight:
                names = [*names, name]
                header = [*header, weight]
                features = np.column_stack([features, column])
    # Thot's start state is always 0.
    swapped = {graph.start: 0, 0: graph.start}
    lines = [
        "# " + " , ".join(f"{name} {weight:.10g}" for name, weight in zip(names, header, strict=True)),
        " ".join(str(swapped.get(state, state)) for state in dict.fromkeys(graph.finals)),
    ]
    line = f"%d %d %.10g {SEPARATOR} {' '.join(['%.10g'] * len(names))} {SEPARATOR}"
    for (source, target, words), row in zip(
        graph.arcs, np.column_stack([totals, features]).tolist(), strict=True
    ):
        lines.append(
            " ".join([line % (swapped.get(source, source), swapped.get(target, target), *row), *words])
        )
    # No fsync: there are thousands of graphs, and they can be made again.
    with naming(path):
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
