"""Reading Kaldi's lattices as `lattice-copy ark:IN ark,t:OUT` writes them, compact or not."""

import re
from collections.abc import Iterator

import numpy as np

from rnnlm_jax.hypotheses.formats.entries import finite
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, spoken_words
from rnnlm_jax.text.records import is_number

NAME = "Kaldi's lattices as text (lattice-copy ark:IN ark,t:OUT)"
_END = -1
_COSTS = re.compile(r"[-+.\de]+,[-+.\de]+(?:,[\d_]*)?")


def recognises(opening: list[str]) -> bool:
    """A file begins with an utterance's id on a line of its own, and some of its lines end with two costs.

    Thot's begin with a final state, and have a score where Kaldi's have a word or an unsigned label.
    """
    first, *rest = (line.split() for line in opening or [""])
    arcs = [fields for fields in rest if len(fields) > 2]
    is_thot = bool(first) and first[0].isdecimal() and all(is_number(fields[2]) for fields in arcs)
    if is_thot and not (all(fields[2].isdecimal() for fields in arcs) and len(arcs) < len(rest)):
        return False
    # By a line's fields, the commas in its costs. A compact lattice's have transition ids after them.
    commas = {2: (1, 2), 4: (1, 2), 5: (1,)}
    return len(first) == 1 and any(
        fields[0].isdecimal()
        and fields[-1].count(",") in commas.get(len(fields), ())
        and _COSTS.fullmatch(fields[-1])
        for fields in rest
    )


def read(lines: Lines) -> Iterator[tuple[None, Graph]]:
    """The features are the two costs, negated, and the total is their sum."""
    utterance = ""
    rows: list[tuple[Arc, float, float]] = []
    previous_line = -1
    for line in lines:
        fields = line.split()
        # A final state may be alone on its line too, but an id follows an empty line.
        is_id = not utterance or lines.number > previous_line + 1 or not fields[0].isdecimal()
        previous_line = lines.number
        if len(fields) == 1 and is_id:
            if utterance:
                yield None, _graph(lines, utterance, rows)
            utterance = fields[0]
            rows = []
            continue
        costs = fields.pop().split(",")[:2] if len(fields) not in (1, 3) and "," in fields[-1] else ["0", "0"]
        if len(fields) not in (1, 3, 4):
            raise ValueError("expected an arc: from, to, word and costs; or a final state and its costs")
        source, *target = (whole_number(field, "state") for field in fields[:2])
        word = fields[-1] if target and fields[-1] not in ("0", "<eps>") else ""
        graph_cost, acoustic_cost = (finite(cost, "cost") for cost in costs)
        rows.append((Arc(source, (target or [_END])[0], spoken_words([word])), -graph_cost, -acoustic_cost))
    yield None, _graph(lines, utterance, rows)


def _graph(lines: Lines, utterance: str, rows: list[tuple[Arc, float, float]]) -> Graph:
    """Build a graph from (arc, graph score, acoustic score). Final costs become arcs to a new state."""
    end = max((max(arc.source, arc.target) for arc, *_ in rows), default=0) + 1
    arcs = [arc._replace(target=end) if arc.target == _END else arc for arc, *_ in rows]
    features = np.array([scores for _, *scores in rows]).reshape(-1, 2) + 0.0
    return Graph(
        origin=f"{lines.path}, utterance {utterance},",
        start=arcs[0].source if arcs else 0,
        finals=[end],
        arcs=arcs,
        totals=features.sum(axis=1),
        names=["graph", "acoustic"],
        features=features,
        decoder_weights=[1.0, 1.0],
        utterance=utterance,
    )
