"""Reading Kaldi's lattices as `lattice-copy ark:IN ark,t:OUT` writes them, compact or not."""

import logging
from collections.abc import Iterator

import numpy as np

from rnnlm_jax.hypotheses.formats.entries import finite
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, spoken_words

log = logging.getLogger(__name__)

NAME = "Kaldi's lattices as text (lattice-copy ark:IN ark,t:OUT)"
_END = -1


def recognises(opening: list[str]) -> bool:
    """A file begins with an utterance's id on a line of its own, and then arcs that have two costs."""
    first, *rest = (line.split() for line in opening[:20] or [""])
    weighted = [fields[-1] for fields in rest if len(fields) > 1 and fields[0].isdecimal()]
    return len(first) == 1 and any(
        weight.count(",") in (1, 2) and not weight.strip("0123456789.,_e+-") and weight[0] != ","
        for weight in weighted
    )


def read(lines: Lines) -> Iterator[tuple[None, Graph]]:
    """The features are the two costs, negated, and the total is their sum."""
    utterance = ""
    rows: list[tuple[Arc, float, float]] = []
    previous_line = -1
    warned = False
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
        if word.isdecimal() and not warned:
            log.warning(
                f"{lines.path}, line {lines.number}: the word {word} looks like an index. If it is one, "
                f"write the words first: utils/int2sym.pl -f {len(fields)} words.txt"
            )
            warned = True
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
