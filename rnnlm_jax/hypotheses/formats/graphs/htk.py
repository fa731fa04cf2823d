"""Lattices in HTK's Standard Lattice Format, which we also write."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import naming
from rnnlm_jax.hypotheses.formats.entries import finite
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, feature_matrix, spoken_words
from rnnlm_jax.hypotheses.weights import LENGTH, FeatureWeights, column_weights

NAME = "HTK's SLF"
_HTK_FIELD = re.compile(r"""([^\s=]+)=("(?:\\.|[^"\\])*"(?!\S)|\S*)""")
_FILE_ENDINGS = re.compile(r"(\.(slf|lat|htk|mfcc?|plp|wav|gz|xz|bz2|zst))+$")
_HTK_KEYS = {
    "WORD": "W",
    "time": "t",
    "START": "S",
    "END": "E",
    "acoustic": "a",
    "language": "l",
    "LINKS": "L",
}
_HTK_SCORES = {"a": ("acoustic", "acscale"), "l": ("language", "lmscale"), "r": ("pronunciation", "prscale")}


def recognises(opening: list[str]) -> bool:
    return bool(opening and re.match(r"\s*\w+=", opening[0]))


def read(lines: Lines) -> Iterator[tuple[None, Graph]]:
    yield None, _graph(lines)


def _graph(lines: Lines) -> Graph:
    header: dict[str, float] = {}
    nodes: dict[int, str] = {}
    times: dict[int, float] = {}
    links: list[tuple[int, int, str | None]] = []
    rows = []
    utterance = lines.path.name
    for line in lines:
        if line.lstrip()[0] == "#":
            continue
        fields = {_HTK_KEYS.get(key, key): value for key, value in _HTK_FIELD.findall(line)}
        if "I" in fields:
            nodes[whole_number(fields["I"], "node")] = fields.get("W", "")
            if "t" in fields:
                times[int(fields["I"])] = finite(fields["t"], "time")
        elif "J" in fields:
            source, target = (whole_number(fields.get(key, ""), f"link's {key}=") for key in "SE")
            links.append((source, target, fields.get("W")))
            scores = {key: value for key, value in fields.items() if re.fullmatch(r"[alr]|x\d+", key)}
            rows.append({(key, 0): _natural_log(finite(value), header) for key, value in scores.items()})
        elif not fields:
            raise ValueError("expected fields of the form key=value")
        else:
            utterance = fields.get("UTTERANCE", fields.get("U", utterance))
            for key, value in fields.items():
                if re.fullmatch(".*scale|base|wdpenalty|L|start|end", key):
                    header[key] = finite(value, f"{key}=")
    if header.get("L", len(links)) != len(links) or not links:
        raise ValueError(
            f"the file ends after {len(links):,} links, and its header lists {header.get('L', 0):,.0f}"
        )

    if not nodes and re.fullmatch(r"Sentence_\d+", utterance):
        raise UserError(
            f"{lines.path} is Moses's export of a search graph as SLF, which has dead ends and no scores of "
            "single arcs. Decode with -output-search-graph or -output-search-graph-extended."
        )
    arcs = [
        Arc(source, target, spoken_words([_unescaped(nodes.get(target, "") if word is None else word)]))
        for source, target, word in links
    ]
    keys, features = feature_matrix(rows)
    described = [_HTK_SCORES.get(key, (key, f"{key}scale")) for key in keys]
    names, scales = [name for name, _ in described], [header.get(scale, 1.0) for _, scale in described]
    names.append("words")
    scales.append(_natural_log(header["wdpenalty"], header) if header.get("wdpenalty") else 0.0)
    features = np.column_stack([features, [len(arc.words) for arc in arcs]])
    sources, targets = {arc.source for arc in arcs}, {arc.target for arc in arcs}
    starts = [int(header["start"])] if "start" in header else sorted(sources - targets)
    # An added state leads to the start nodes, by arcs that carry those nodes' words.
    first = max(sources | targets | set(starts)) + 1
    arcs += [Arc(first, start, spoken_words([_unescaped(nodes.get(start, ""))])) for start in starts]
    features = np.pad(features, ((0, len(starts)), (0, 0)))
    finals = [int(header["end"])] if "end" in header else sorted(targets - sources)
    # Where some paths end with a mark or an empty word, the others are dead ends.
    finals = sorted({arc.target for arc in arcs if not arc.words}.intersection(finals)) or finals
    utterance = _FILE_ENDINGS.sub("", _unescaped(utterance).rpartition("/")[2])
    return Graph(
        origin=str(lines.path),
        start=first,
        finals=finals,
        arcs=arcs,
        totals=features @ scales,
        names=names,
        features=features,
        decoder_weights=scales,
        utterance=utterance,
        times=times,
    )


def _natural_log(score: float, header: dict[str, float]) -> float:
    """Convert a score from the header's `base`, where `base=0` means a plain probability."""
    base = header.get("base", math.e)
    if base < 0 or (base == 0 and score <= 0):
        raise ValueError(f"the score {score:g} has no finite logarithm under base={base:g}")
    return score * math.log(base) if base else math.log(score)


def _unescaped(word: str) -> str:
    """Undo HTK's quotes and escapes. A word may begin with an apostrophe, so only double quotes count."""
    word = word[1:-1] if len(word) > 1 and word[0] == word[-1] == '"' else word
    if "\\" not in word:
        return word
    plain = re.sub(
        rb"\\([0-3][0-7]{2}|.)", lambda m: bytes([int(m[1], 8)]) if m[1][1:] else m[1], word.encode()
    )
    return plain.decode(errors="replace")


def write_htk_lattice(graph: Graph, weights: FeatureWeights | None, path: Path) -> None:
    """Write `graph` so that HTK's own sum of `a=`, `l=` and the word penalty gives the score under `weights`.

    Acoustic scores stay as they are. `l=` holds all else, so it is the weighted mean of the language models.
    """
    weights = weights or FeatureWeights()
    decoders = graph.decoder_weights or [0.0] * len(graph.names)
    in_all = weights.total * np.array(decoders) + column_weights(weights, graph.names)
    scale = dict(zip(graph.names, in_all.tolist(), strict=True))
    acoustic_scale = scale.get("acoustic", 0.0)
    penalty = scale.get("words", 0.0) + weights.features.get(LENGTH, [0.0])[0]
    # Our models' features are in log10.
    added = sum(weight for name, weight in scale.items() if weights.is_added(name)) / math.log(10)
    lm_scale = max(scale.get("language", scale.get("graph", 0.0)) + added, 0.0) or 1.0
    acoustic = (
        graph.features[:, np.equal(graph.names, "acoustic")].sum(axis=1) if graph.names else graph.totals * 0
    )
    lengths = np.array([len(arc.words) for arc in graph.arcs])
    language = (graph.arc_scores(weights) - acoustic_scale * acoustic - penalty * lengths) / lm_scale

    # HTK takes only one start and one end, so no state may be a dead end.
    useful = _states_on_paths(graph)
    listed = [graph.start, *(state for arc in graph.arcs for state in arc[:2]), *graph.finals]
    states = dict.fromkeys(filter(useful.__contains__, listed))
    numbers = {state: number for number, state in enumerate(states)}
    times = [graph.times.get(state) for state in states]
    links: list[tuple[Any, ...]] = []
    for (source, target, words), *scores in zip(
        graph.arcs, acoustic.tolist(), language.tolist(), strict=True
    ):
        if source not in useful or target not in useful:
            continue
        # A link has one word, so a phrase becomes a chain whose first link has the scores.
        inner = range(len(times), len(times) + max(len(words) - 1, 0))
        times += [graph.times.get(source)] * len(inner)
        for ends, word in zip(
            pairwise([numbers[source], *inner, numbers[target]]), words or [""], strict=True
        ):
            links.append((*ends, _escaped(word) or "!NULL", *scores))
            scores = [0.0, 0.0]
    links = _with_one_word_a_node(links, times)
    end = len(times)
    links += [
        (numbers[state], end, "!NULL", 0.0, 0.0) for state in dict.fromkeys(graph.finals) if state in useful
    ]
    if graph.times:
        # Only the added start and end have none.
        first, last = min(graph.times.values()), max(graph.times.values())
        sources = {source for source, target, *_ in links if target == end}
        times = [
            time if time is not None else last if node in sources else first
            for node, time in enumerate(times)
        ]
    times.append(max(graph.times.values(), default=None))
    lines = [
        "VERSION=1.0",
        *([f"UTTERANCE={_escaped(graph.utterance)}"] if graph.utterance else []),
        f"lmscale={lm_scale:.10g} wdpenalty={penalty:.10g} acscale={acoustic_scale:.10g}",
        f"start=0 end={end}",
        f"N={len(times)} L={len(links)}",
        *(f"I={node}" + ("" if time is None else f" t={time:.10g}") for node, time in enumerate(times)),
        *(
            "J={} S={} E={} W={} a={:.10g} l={:.10g}".format(number, *link)
            for number, link in enumerate(links)
        ),
    ]
    # No fsync: there are thousands of graphs, and they can be made again.
    with naming(path):
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())


def _states_on_paths(graph: Graph) -> set[int]:
    """Those on a path from the start to a final state."""

    def reached(states: list[int], steps: Iterable[tuple[int, int]]) -> set[int]:
        following = defaultdict(list)
        for source, target in steps:
            following[source].append(target)
        found = set(states)
        while states:
            states = list({new for state in states for new in following[state]} - found)
            found.update(states)
        return found

    forward = reached([graph.start], ((arc.source, arc.target) for arc in graph.arcs))
    return forward & reached(graph.finals, ((arc.target, arc.source) for arc in graph.arcs))


def _with_one_word_a_node(links: list[tuple[Any, ...]], times: list[float | None]) -> list[tuple[Any, ...]]:
    """HTK refuses links into one node that differ in their words, so each word gets a node before that one.

    The new nodes' `times` are appended.
    """
    words_into = defaultdict(set)
    for _, target, word, *_ in links:
        words_into[target].add(word)
    nodes: dict[tuple[int, str], int] = {}
    moved = []
    for source, target, word, *scores in links:
        if len(words_into[target]) > 1 and word != "!NULL":
            if (target, word) not in nodes:
                nodes[target, word] = len(times)
                times.append(times[target])
            target = nodes[target, word]
        moved.append((source, target, word, *scores))
    return moved + [(node, target, "!NULL", 0.0, 0.0) for (target, _), node in nodes.items()]


def _escaped(word: str) -> str:
    quoted = re.sub(r"""^['"]|\\""", r"\\\g<0>", word)
    return re.sub(r"\s", lambda space: "".join(f"\\{byte:03o}" for byte in space[0].encode()), quoted)
