"""An experiment's N-best lists as a NumPy archive. docs/formats.md gives the layout."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from rnnlm_jax.core.files import reading, replacing
from rnnlm_jax.hypotheses.nbest import NBest
from rnnlm_jax.text.packed_words import packed, unpacked
from rnnlm_jax.text.sentences import Sentences


def save_lists(lists: NBest, path: Path) -> None:
    arrays: dict[str, Any] = {
        "sentences": lists.sentences,
        "names": packed(lists.column_names()),
        "features": lists.matrix(),
    }
    for prefix, text in (("", lists.hypotheses), ("tuple_", lists.tuples)):
        if isinstance(text, Sentences):
            arrays |= {
                f"{prefix}types": packed(text.types),
                f"{prefix}ids": text.ids,
                f"{prefix}bounds": text.bounds,
            }
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)


def load_lists(path: Path) -> NBest:
    with reading(path), np.load(path) as stored:

        def text(prefix: str) -> Sentences:
            return Sentences(
                unpacked(stored[f"{prefix}types"]), stored[f"{prefix}ids"], stored[f"{prefix}bounds"]
            )

        tuples = text("tuple_") if "tuple_ids" in stored else None
        return NBest.of_matrix(
            stored["sentences"], text(""), unpacked(stored["names"]), stored["features"], tuples
        )


def join_lists(parts: list[Path], path: Path) -> None:
    """Save the lists of several archives, which have the same features, as one."""
    lists = list(map(load_lists, parts))
    hypotheses = Sentences.joined([cast(Sentences, part.hypotheses) for part in lists])
    tuples = [part.tuples for part in lists if part.tuples is not None]
    sentences = np.concatenate([part.sentences for part in lists])
    matrix = np.vstack([part.matrix() for part in lists])
    names = lists[0].column_names()
    save_lists(
        NBest.of_matrix(sentences, hypotheses, names, matrix, Sentences.joined(tuples) if tuples else None),
        path,
    )
