"""Lattices in HTK's Standard Lattice Format."""

import math
import re
from collections.abc import Iterator

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.formats.entries import finite
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, feature_matrix, spoken_words

NAME = "HTK's SLF"
_HTK_FIELD = re.compile(r"""([^\s=]+)=("(?:\\.|[^"\\])*"(?!\S)|\S*)""")
_FILE_ENDINGS = re.compile(r"(\.(slf|lat|htk|mfcc?|plp|wav|gz|xz|bz2|zst))+$")
_HTK_KEYS = {"WORD": "W", "START": "S", "END": "E", "acoustic": "a", "language": "l", "LINKS": "L"}
_HTK_SCORES = {"a": ("acoustic", "acscale"), "l": ("language", "lmscale"), "r": ("pronunciation", "prscale")}


def recognises(opening: list[str]) -> bool:
    return bool(opening and re.match(r"\s*\w+=", opening[0]))


def read(lines: Lines) -> Iterator[tuple[None, Graph]]:
    yield None, _graph(lines)


def _graph(lines: Lines) -> Graph:
    header: dict[str, float] = {}
    nodes: dict[int, str] = {}
    links: list[tuple[int, int, str | None]] = []
    rows = []
    utterance = lines.path.name
    for line in lines:
        if line.lstrip()[0] == "#":
            continue
        fields = {_HTK_KEYS.get(key, key): value for key, value in _HTK_FIELD.findall(line)}
        if "I" in fields:
            nodes[whole_number(fields["I"], "node")] = fields.get("W", "")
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
