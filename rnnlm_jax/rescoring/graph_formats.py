"""Reading Thot graphs, Moses search graphs and HTK lattices, and writing Thot's."""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain, count, groupby
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, naming, open_input
from rnnlm_jax.rescoring.graph import Arc, Graph, spoken_words
from rnnlm_jax.rescoring.hypothesis import SEPARATOR, UNLABELLED, finite, parse_features
from rnnlm_jax.rescoring.kaldi_lattices import looks_like_kaldi, read_kaldi
from rnnlm_jax.rescoring.lines import Lines, files_of, thot_components, thot_header, whole_number
from rnnlm_jax.rescoring.weights import LENGTH, Weights, column_weights

log = logging.getLogger(__name__)

_FORMATS = (
    "Thot's .wg, Moses's -output-search-graph, HTK's SLF, and Kaldi's lattices as text (lattice-copy "
    "ark:IN ark,t:OUT). Give an N-best list as nbest="
)
_THOT_LINE = re.compile(r"[\d\s]*$|\s*\d+\s+\d+\s+[-+]?(\.?\d|nan|inf)", re.IGNORECASE)
_HTK_FIELD = re.compile(r"""([^\s=]+)=("(?:\\.|[^"\\])*"(?!\S)|\S*)""")
_FILE_ENDINGS = re.compile(r"(\.(slf|lat|htk|mfcc?|plp|wav|gz|xz|bz2|zst))+$")
_HTK_KEYS = {"WORD": "W", "START": "S", "END": "E", "acoustic": "a", "language": "l", "LINKS": "L"}
_HTK_SCORES = {"a": ("acoustic", "acscale"), "l": ("language", "lmscale"), "r": ("pronunciation", "prscale")}


def read_graphs(path: PathLike, encoding: str) -> Iterator[tuple[int, Graph]]:
    """Each with its sentence's id, which is its place among the graphs unless the file gives one."""
    places = count()
    for file in files_of(path, ".wg"):
        with open_input(file) if file.is_file() else BytesIO() as stream:
            is_binary = b"\xd6\xfd\xb2\x7e" in stream.read(300)  # OpenFst's magic number
        lines = Lines(file, encoding)
        opening = (
            [] if is_binary else [line for line in lines.peek(1000) if not line.lstrip().startswith("#")]
        )
        first = opening[0] if opening else ""
        with lines.located():
            if re.match(r"\s*\d+\s+hyp=", first):
                for sentence, own in groupby(
                    lines, lambda line: whole_number(line.split()[0], "sentence id")
                ):
                    yield sentence, _moses(own, f"{file}, sentence {sentence},")
            elif re.match(r"\s*\w+=", first):
                yield next(places), _htk(lines)
            elif opening and looks_like_kaldi(opening[:20]):
                yield from ((next(places), graph) for graph in read_kaldi(lines))
            elif not is_binary and all(
                map(_THOT_LINE.match, opening[: 2 if first.strip().isdecimal() else 1])
            ):
                yield next(places), _thot(lines)
            else:
                raise lines.unknown_format("word graph", _FORMATS)


def _table(rows: list[dict[tuple[str, int], float]]) -> tuple[list[str], np.ndarray]:
    """Names and values, from each arc's values by name and place."""
    columns = list(dict.fromkeys(chain.from_iterable(rows)))
    values = np.array([[row.get(column, 0.0) for column in columns] for row in rows])
    return [name for name, _ in columns], values.reshape(len(rows), len(columns))


def _thot(lines: Lines) -> Graph:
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
    own = [weight for _, weight in header] if header and names else None
    if not arcs:
        log.warning(
            f"{lines.path} has no arcs: its translation is empty. Unless its source is too, decode it again."
        )
    return Graph(
        str(lines.path), 0, (finals or []) if arcs else [0], arcs, np.array(totals), names, features, own
    )


def _moses(lines: Iterable[str], origin: str) -> Graph:
    arcs, totals, rows, finals, pairs = list[Arc](), [], [], [], {}
    for line in lines:
        head, has_words, phrase = re.sub("[ \t]+", " ", line).partition(" out=")
        fields = dict(re.findall(r'([^\s=]+)=("[^"]*"|\[[^]]*\]|\S*)', head))
        if "back" not in fields and fields.get("hyp") == "0":
            continue
        if not has_words or not fields.keys() >= {"hyp", "back", "transition", "forward"}:
            raise ValueError("expected hyp=, back=, transition=, forward= and out=")
        row: dict[tuple[str, int], float] = {}
        if "scores" in fields:
            covered = [int(position) for position in re.findall(r"\d{1,9}", fields.get("covered", ""))] or [0]
            phrase = phrase.strip()
            phrase = phrase[1:-1] if len(phrase) > 1 and phrase[0] == phrase[-1] == '"' else phrase
            pairs[len(arcs)] = phrase.split(" "), covered[-1] - covered[0] + 1
        else:
            # Releases before 0.91 end the phrase with its scores.
            phrase = re.sub(r" ?, pC=\S+, c=\S+ ?$", "", phrase)
        if fields.get("scores", "").startswith("["):
            named = parse_features(fields["scores"].strip("[]"))[0]
            row = {(name, at): value for name, values in named.items() for at, value in enumerate(values)}
        elif "scores" in fields:
            for name, values in re.findall(r'([^\s"]+)=(\([^)]*\)|[^\s"]+)', fields["scores"]):
                row |= {(name, at): finite(value) for at, value in enumerate(values.strip("()").split(","))}
        target = whole_number(fields.get("recombined", fields["hyp"]), "hypothesis")
        arcs.append(Arc(whole_number(fields["back"], "hypothesis"), target, spoken_words(phrase.split(" "))))
        totals.append(finite(fields["transition"]))
        rows.append(row)
        if fields["forward"] == "-1":
            finals.append((whole_number(fields.get("stack", "0"), "stack"), target))
    factors = _source_factors(pairs.values())
    for index, (tokens, _) in pairs.items():
        arcs[index] = arcs[index]._replace(
            words=spoken_words(_target_phrase(tokens, pairs[index][1], factors))
        )
    # A graph that is not pruned also has dead ends, which cover fewer source words.
    most = max(finals, default=(0, 0))[0]
    complete = [state for covered, state in finals if covered == most]
    return Graph(origin, 0, complete if arcs else [0], arcs, np.array(totals), *_table(rows))


def _source_factors(pairs: Iterable[tuple[list[str], int]]) -> int:
    """How many a source word has. Each pair is the tokens of `source|target`, and its source's length."""
    for tokens, length in pairs:
        if length > 1:
            return tokens[0].count("|") + 1
        if len(tokens) > 1:
            return max(tokens[0].count("|") - tokens[1].count("|"), 1)
    return 1


def _target_phrase(tokens: list[str], source_length: int, factors: int) -> list[str]:
    """A bar parts a word's factors, and also the last source word from the first target word."""
    if factors == 1:
        return " ".join(tokens).partition("|")[2].split(" ")
    joint, *rest = tokens[source_length - 1 :] or [""]
    return ["|".join(joint.split("|")[factors:]), *rest]


def _htk(lines: Lines) -> Graph:
    header: dict[str, float] = {}
    nodes: dict[int, str] = {}
    links: list[tuple[int, int, str | None]] = []
    rows, utterance = [], lines.path.name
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
        Arc(s, e, spoken_words([_unescaped(nodes.get(e, "") if word is None else word)]))
        for s, e, word in links
    ]
    keys, features = _table(rows)
    described = [_HTK_SCORES.get(key, (key, f"{key}scale")) for key in keys]
    names, scales = [name for name, _ in described], [header.get(scale, 1.0) for _, scale in described]
    names.append("words")
    scales.append(_natural_log(header["wdpenalty"], header) if header.get("wdpenalty") else 0.0)
    features = np.column_stack([features, [len(arc.words) for arc in arcs]])
    sources, targets = {arc.source for arc in arcs}, {arc.target for arc in arcs}
    starts = [int(header["start"])] if "start" in header else sorted(sources - targets)
    # One more state leads to the starts, and says their words.
    first = max(sources | targets | set(starts)) + 1
    arcs += [Arc(first, start, spoken_words([_unescaped(nodes.get(start, ""))])) for start in starts]
    features = np.pad(features, ((0, len(starts)), (0, 0)))
    finals = [int(header["end"])] if "end" in header else sorted(targets - sources)
    # Where some paths end with a mark or an empty word, the others are dead ends.
    finals = sorted({arc.target for arc in arcs if not arc.words}.intersection(finals)) or finals
    utterance = _FILE_ENDINGS.sub("", _unescaped(utterance).rpartition("/")[2])
    return Graph(str(lines.path), first, finals, arcs, features @ scales, names, features, scales, utterance)


def _natural_log(score: float, header: dict[str, float]) -> float:
    """`base=0` means that scores are no logarithms."""
    base = header.get("base", math.e)
    if base < 0 or (base == 0 and score <= 0):
        raise ValueError(f"the score {score:g} has no finite logarithm under base={base:g}")
    return score * math.log(base) if base else math.log(score)


def _unescaped(word: str) -> str:
    """A word may begin with an apostrophe, so only double quotes are taken for quotes."""
    word = word[1:-1] if len(word) > 1 and word[0] == word[-1] == '"' else word
    if "\\" not in word:
        return word
    plain = re.sub(
        rb"\\([0-3][0-7]{2}|.)", lambda m: bytes([int(m[1], 8)]) if m[1][1:] else m[1], word.encode()
    )
    return plain.decode(errors="replace")


def write_thot_graph(graph: Graph, weights: Weights | None, path: Path) -> None:
    """Under `weights` if given. What they weigh besides the components becomes further components."""
    names, features, totals, header = graph.names, graph.features, graph.totals, graph.own_weights
    if weights is not None or header is None:
        weights = weights or Weights()
        totals, header = graph.arc_scores(weights), column_weights(weights, names)
        extras = {
            "score": (weights.total, graph.totals),
            "length": (
                weights.features.get(LENGTH, [0.0])[0],
                np.array([len(arc.words) for arc in graph.arcs]),
            ),
        }
        for name, (weight, column) in extras.items():
            if weight:
                names, header, features = (
                    [*names, name],
                    [*header, weight],
                    np.column_stack([features, column]),
                )
    # Thot starts at 0.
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
    # A graph can be made again, and there are thousands, so the disk is not waited for.
    with naming(path):
        path.write_bytes("".join(f"{line}\n" for line in lines).encode())
