"""What the formats share that give each sentence's hypotheses in order, with or without a score."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.hypotheses.formats.entries import Entry, in_moses_format
from rnnlm_jax.hypotheses.formats.list_reading import ListReading

Ranked = Sequence[tuple[str, float | None]]


def entries_of(path: Path, lists: Sequence[tuple[int, Ranked]], reading: ListReading) -> Iterator[Entry]:
    """From each sentence's id and hypotheses. Without scores, the totals are 0, -1 and so on."""
    if len({score is None for _, ranked in lists for _, score in ranked}) > 1:
        raise UserError(f"{path} has scores for only some hypotheses. Give one for each, or none.")
    changes = {
        second > first
        for _, ranked in lists
        for (_, first), (_, second) in pairwise(ranked)
        if first is not None and second is not None and first != second
    }
    if changes == {True} and all(score and score > 0 for _, ranked in lists for _, score in ranked):
        raise UserError(
            f"The scores in {path} rise down every list, as costs do. Negate them, so that higher is better; "
            "or if it is, put the best hypothesis first."
        )
    for sentence, ranked in lists:
        if reading.wants(sentence):
            for rank, (text, score) in enumerate(ranked):
                words = text.replace("\n", " ").replace("\r", " ").strip()
                yield in_moses_format(
                    sentence, words, {}, -rank if score is None else score, reading.subwords
                )
