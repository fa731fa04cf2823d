"""Phrase tables and reordering tables in Moses's text format."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_output
from rnnlm_jax.core.progress import with_progress
from rnnlm_jax.core.warning_log import warn
from rnnlm_jax.hypotheses.formats.entries import SEPARATOR, finite
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.text.reading import END, START, split_words
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.config import MAX_PHRASE_LENGTH
from rnnlm_jax.translation.phrase_table import Phrases, PhraseTable

ESCAPED_BAR = "&#124;"
# Moses's floor for a log probability.
_LEAST_LOG = -100.0
_BLOCK = 100_000


def write_tables(table: PhraseTable, phrase_path: Path, reordering_path: Path) -> None:
    """A bar in a word is escaped, since Moses takes it for a separator."""
    source, target = (
        replace(side, types=[word.replace("|", ESCAPED_BAR) for word in side.types])
        for side in (table.source, table.target)
    )
    for path, scores in ((phrase_path, table.scores), (reordering_path, table.reordering)):
        line = f"%s {SEPARATOR} %s {SEPARATOR}{' %.6g' * scores.shape[1]}\n"
        with open_output(path) as file:
            blocks = [slice(first, first + _BLOCK) for first in range(0, len(scores), _BLOCK)]
            for block in with_progress(f"writing {path.name}", blocks, len(blocks)):
                texts = (
                    source.spelled(table.sources[block]).texts(),
                    target.spelled(table.targets[block]).texts(),
                )
                values = np.exp(scores[block].astype(float)).T.tolist()
                file.writelines(map(line.__mod__, zip(*texts, *values, strict=True)))


def read_tables(phrase_path: Path, reordering_path: Path | None, encoding: str, bars: bool) -> PhraseTable:
    """With `bars`, an escaped bar is read as a bar. A pair with no reordering entry scores 0 there."""
    scores, orientations = array("f"), array("f")

    def phrases() -> Iterator[list[str]]:
        yield from _entries(phrase_path, encoding, 4, scores)
        if reordering_path is not None:
            yield from _entries(reordering_path, encoding, 6, orientations)

    both = Sentences.of(phrases())
    if bars:
        both = replace(both, types=[word.replace(ESCAPED_BAR, "|") for word in both.types])
    (source, sources), (target, targets) = (
        Phrases.of(both.ids, both.types, both.bounds[side:-1:2], both.lengths[side::2]) for side in (0, 1)
    )
    keys, reordering_keys = np.split(sources * (len(target.keys) + 1) + targets, [len(scores) // 4])
    order = np.argsort(keys, kind="stable")
    reordering = np.zeros((len(keys), 6), np.float32)
    if reordering_path is not None:
        by_key = np.argsort(reordering_keys)
        rows = by_key[np.searchsorted(reordering_keys, keys[order], sorter=by_key).clip(max=len(by_key) - 1)]
        is_listed = reordering_keys[rows] == keys[order]
        reordering[is_listed] = _logs(orientations, 6)[rows[is_listed]]
        if not is_listed.all():
            warn(f"{reordering_path} lacks {(~is_listed).sum():,} of the {len(keys):,} phrase pairs.")
    return PhraseTable(source, target, sources[order], targets[order], _logs(scores, 4)[order], reordering)


def _logs(values: "array[float]", width: int) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(np.array(values, np.float32)), _LEAST_LOG).reshape(-1, width)


def _entries(path: Path, encoding: str, width: int, scores: "array[float]") -> Iterator[list[str]]:
    """Each line's source phrase and then its target phrase. Its `width` numbers go into `scores`."""
    lines = Lines(path, encoding)
    overlong = 0
    with lines.located():
        for line in lines:
            fields = list(map(split_words, line.split(SEPARATOR)[:3]))
            if len(fields) < 3 or not all(fields):
                raise ValueError(f"expected SOURCE {SEPARATOR} TARGET {SEPARATOR} SCORES")
            values = [finite(text) for text in fields[2]]
            # Old phrase tables end with a constant, the phrase penalty.
            if width == 4 and len(values) == 5 and abs(values[4] - 2.718) < 1e-3:
                values.pop()
            if len(values) != width or min(values) < 0:
                raise ValueError(f"expected {width} probabilities, not {' '.join(fields[2])[:80]}")
            if START in fields[1] or END in fields[1]:
                raise ValueError(f"a phrase may not hold {START} or {END}")
            if len(fields[0]) > MAX_PHRASE_LENGTH:
                overlong += 1
                continue
            scores.extend(values)
            yield from fields[:2]
    if not scores:
        raise UserError(f"{path} holds no phrase pairs. Give a table in Moses's text format.")
    if overlong:
        warn(f"{path}: leaving out {overlong:,} source phrases of over {MAX_PHRASE_LENGTH} words.")
