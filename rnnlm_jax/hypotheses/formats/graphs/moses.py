"""Moses's search graphs, plain or extended, from any release."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np

from rnnlm_jax.hypotheses.formats.entries import finite, parse_features
from rnnlm_jax.hypotheses.formats.lines import Lines, whole_number
from rnnlm_jax.hypotheses.graph import Arc, Graph, feature_matrix, spoken_words

NAME = "Moses's -output-search-graph"


def recognises(opening: list[str]) -> bool:
    return bool(opening and re.match(r"\s*\d+\s+hyp=", opening[0]))


def read(lines: Lines) -> Iterator[tuple[int, Graph]]:
    for sentence, sentence_lines in groupby(lines, lambda line: whole_number(line.split()[0], "sentence id")):
        yield sentence, _graph(sentence_lines, f"{lines.path}, sentence {sentence},")


def _graph(lines: Iterable[str], origin: str) -> Graph:
    arcs: list[Arc] = []
    totals, rows, finals = [], [], []
    # By arc, in an extended graph: the tokens of `source|target`, and the number of source words.
    phrase_pairs = {}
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
            phrase_pairs[len(arcs)] = phrase.split(" "), covered[-1] - covered[0] + 1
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
    factors = _source_factors(phrase_pairs.values())
    for index, (tokens, source_length) in phrase_pairs.items():
        words = spoken_words(_target_phrase(tokens, source_length, factors))
        arcs[index] = arcs[index]._replace(words=words)
    # A graph that is not pruned also has dead ends, which cover fewer source words.
    most_covered = max(finals, default=(0, 0))[0]
    complete = [state for covered, state in finals if covered == most_covered]
    return Graph(origin, 0, complete if arcs else [0], arcs, np.array(totals), *feature_matrix(rows))


def _source_factors(pairs: Iterable[tuple[list[str], int]]) -> int:
    """How many factors a source word has, from pairs of `source|target` tokens and source length."""
    for tokens, length in pairs:
        if length > 1:
            return tokens[0].count("|") + 1
        if len(tokens) > 1:
            return max(tokens[0].count("|") - tokens[1].count("|"), 1)
    return 1


def _target_phrase(tokens: list[str], source_length: int, factors: int) -> list[str]:
    """The target side of `source|target`. The same bar separates the two sides, and a word's factors."""
    if factors == 1:
        return " ".join(tokens).partition("|")[2].split(" ")
    joint, *rest = tokens[source_length - 1 :] or [""]
    return ["|".join(joint.split("|")[factors:]), *rest]
