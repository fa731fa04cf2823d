"""Kaldi's N-best lists, as `nbest-to-linear` writes them in text: words, graph costs and acoustic costs."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import in_numeric_order
from rnnlm_jax.hypotheses.formats.entries import Entry, finite, in_moses_format
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.speech.tables import read_table, require_same_keys

log = logging.getLogger(__name__)

# The names that each file goes by: in steps/rnnlmrescore.sh, and elsewhere.
_WORDS = ("words_text", "text", "words")
_GRAPH_COSTS = ("lmwt.withlm", "lm_cost", "lmwt")
_ACOUSTIC_COSTS = ("acwt", "ac_cost")
# The inverses of the acoustic scales to try, the usual ones first.
_LM_WEIGHTS = (10, 1, 12, *range(2, 31))


class _Hypothesis(NamedTuple):
    rank: int
    words: str
    graph: float
    acoustic: float


def files(folder: Path) -> list[Path]:
    """Each job's three files. Empty unless the folder, or its `archives.JOB`, have a file of costs."""
    found = []
    for job in in_numeric_order(folder.glob("archives.*/")) or [folder]:
        three = [
            next((path for name in names for path in _present(job, name)), None)
            for names in (_WORDS, _GRAPH_COSTS, _ACOUSTIC_COSTS)
        ]
        if any(three[1:]) and not all(three):
            names = (_WORDS, _GRAPH_COSTS, _ACOUSTIC_COSTS)[three.index(None)]
            raise UserError(
                f"{job} has only some of Kaldi's N-best files. Add one named {' or '.join(names)}."
            )
        found += [path for path in three if path] if all(three) else []
    return found


def _present(job: Path, name: str) -> list[Path]:
    return [path for suffix in ("", ".txt", ".gz") if (path := job / f"{name}{suffix}").is_file()]


def read(paths: list[Path], reading: ListReading) -> Iterator[Entry]:
    """The features are the costs, negated. The total takes the acoustic scale that gives Kaldi's ranking."""
    lists: dict[str, list[_Hypothesis]] = {}
    for job in zip(paths[::3], paths[1::3], paths[2::3], strict=True):
        for utterance, hypothesis in _hypotheses(job, reading.config.encoding):
            lists.setdefault(utterance, []).append(hypothesis)
    for ranked in lists.values():
        ranked.sort()
    if (scale := reading.config.acoustic_scale) is None:
        scale = _acoustic_scale(list(lists.values()), paths[0].parent)
    for utterance, ranked in lists.items():
        if reading.wants(sentence := reading.utterances.setdefault(utterance, len(reading.utterances))):
            for _, words, graph, acoustic in ranked:
                features = {"graph": [graph], "acoustic": [acoustic]}
                yield in_moses_format(sentence, words, features, graph + scale * acoustic, reading.subwords)


def _hypotheses(paths: tuple[Path, ...], encoding: str) -> Iterator[tuple[str, _Hypothesis]]:
    texts = read_table(paths[0], encoding, str)
    graph, acoustic = (
        read_table(path, encoding, lambda cost: 0.0 - finite(cost, "cost")) for path in paths[1:]
    )
    require_same_keys(dict(zip(paths, (texts, graph, acoustic), strict=True)))
    if any(texts.values()) and all(word.isdecimal() for words in texts.values() for word in words.split()):
        raise UserError(
            f"{paths[0]} has the words' indices. Write the words beside it, as words_text: "
            "utils/int2sym.pl -f 2- words.txt"
        )
    for key, words in texts.items():
        utterance, _, rank = key.rpartition("-")
        if not (utterance and rank.isdecimal()):
            raise UserError(f"{paths[0]} has the key {key}. Give keys of the form UTTERANCE-RANK, as utt1-1.")
        yield utterance, _Hypothesis(int(rank), words, graph[key], acoustic[key])


def _acoustic_scale(lists: list[list[_Hypothesis]], folder: Path) -> float:
    """The costs are written unscaled, and only the ranks show the scale with which the lists were made."""
    steps = np.array([(*better[2:], *worse[2:]) for ranked in lists for better, worse in pairwise(ranked)])
    steps = steps.reshape(-1, 4)

    def misranked(lm_weight: int) -> int:
        better, worse = (steps[:, at] + steps[:, at + 1] / lm_weight for at in (0, 2))
        # Costs have seven significant digits.
        return int((worse - better > 2e-6 * np.abs(better) + 1e-6).sum())

    lm_weight = min(_LM_WEIGHTS, key=misranked)
    if count := misranked(lm_weight):
        raise UserError(
            f"No acoustic scale from 1 to 1/30 gives the ranking in {folder}: the nearest, 1/{lm_weight}, "
            f"puts {count:,} hypotheses out of order. Give the one that the lists were made with, as "
            "acoustic_scale=0.1"
        )
    log.info(f"The lists in {folder} are ranked with an acoustic scale of 1/{lm_weight}.")
    return 1 / lm_weight
