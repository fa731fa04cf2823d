"""Links between the words of sentence pairs: learning them both ways, joining those, and their files."""

import re
from array import array
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import replacing
from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import read_lines
from rnnlm_jax.text.sentences import Sentences
from rnnlm_jax.translation.alignment_models import Aligner, find_cells
from rnnlm_jax.translation.config import AlignConfig

_NEIGHBOURS = np.array([(-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)])
_LINK = re.compile(r"(\d{1,9})-(\d{1,9})", re.ASCII)


class Links(NamedTuple):
    """The indices of linked tokens in the two sides' running texts, sorted."""

    source: np.ndarray
    target: np.ndarray


def reach_of(
    side: Sentences, own: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its bounds, and the lowest and highest token that each of its own is linked to; else 2**62 and -1."""
    lowest, highest = np.full(len(side.ids), 2**62), np.full(len(side.ids), -1)
    np.minimum.at(lowest, own, others)
    np.maximum.at(highest, own, others)
    return side.bounds, lowest, highest


def align(bitext: Bitext, config: AlignConfig) -> Links:
    cells = find_cells(bitext)
    models = ["ibm1"] * config.ibm1 + ["ibm2"] * config.ibm2 + ["hmm"] * config.hmm

    def one_way(turned: bool) -> np.ndarray:
        aligner = Aligner(bitext, cells, turned)
        for model in models:
            aligner.maximize(model, aligner.expect(model))
        aligner.expect(models[-1])
        return aligner.links

    with ThreadPoolExecutor(2) as pool:
        return symmetrized(bitext, *pool.map(one_way, (False, True)))


def symmetrized(bitext: Bitext, of_target: np.ndarray, of_source: np.ndarray) -> Links:
    """By grow-diag-final-and (Koehn et al., 2003), from each token's place in the other sentence, or -1."""
    longest = max(side.lengths.max() for side in bitext)
    found = np.empty((2, len(of_target) + len(of_source)), np.int64)
    work = np.empty((longest, longest), bool), np.empty((2, longest), bool)
    count = _grow(bitext.source.bounds, bitext.target.bounds, of_target, of_source, *work, found)
    return Links(*found[:, :count])


def write_links(links: Links, bitext: Bitext, path: Path) -> None:
    pairs = bitext.source.owners()[links.source]
    places = (linked - side.bounds[pairs] for linked, side in zip(links, bitext, strict=True))
    texts = list(map("{}-{}".format, *map(np.ndarray.tolist, places)))
    with replacing(path) as scratch, scratch.open("w", newline="\n") as file:
        bounds = np.searchsorted(links.source, bitext.source.bounds).tolist()
        file.writelines(" ".join(texts[first:end]) + "\n" for first, end in pairwise(bounds))


def read_links(path: Path, bitext: Bitext, kept: np.ndarray, encoding: str = "utf-8") -> Links:
    """The file has a line for each entry of `kept`, and `bitext` only the pairs that are."""
    lines = list(read_lines(path, encoding))
    if len(lines) < len(kept) or any(map(str.strip, lines[len(kept) :])):
        raise UserError(
            f"The numbers of lines differ: {path} has {len(lines):,}, and the training text {len(kept):,}. "
            "Give each pair one line, which is empty if it has no links."
        )
    found, (source, target) = array("q"), bitext
    for pair, index in enumerate(np.flatnonzero(kept).tolist()):
        for text in lines[index].split():
            link = _LINK.fullmatch(text)
            if not link or int(link[1]) >= source.lengths[pair] or int(link[2]) >= target.lengths[pair]:
                raise UserError(
                    f"{path}, line {index + 1}: {text[:40]!r} is no link between {source.lengths[pair]} "
                    "source "
                    f"and {target.lengths[pair]} target words. Write SOURCE-TARGET, counting the tokens "
                    "from 0."
                )
            found.extend((source.bounds[pair] + int(link[1]), target.bounds[pair] + int(link[2])))
    return Links(*np.unique(np.array(found, np.int64).reshape(-1, 2), axis=0).T.copy())


@njit(nogil=True)
def _grow(
    source_bounds: np.ndarray,
    target_bounds: np.ndarray,
    of_target: np.ndarray,
    of_source: np.ndarray,
    linked: np.ndarray,
    used: np.ndarray,
    found: np.ndarray,
) -> int:
    count = 0
    for pair in range(len(source_bounds) - 1):
        left, right = source_bounds[pair], target_bounds[pair]
        rows, columns = source_bounds[pair + 1] - left, target_bounds[pair + 1] - right
        for place in range(max(rows, columns)):
            used[0, place] = used[1, place] = False
        for i in range(rows):
            for j in range(columns):
                linked[i, j] = of_source[left + i] == j and of_target[right + j] == i
                if linked[i, j]:
                    used[0, i] = used[1, j] = True
        grew = True
        while grew:
            grew = False
            for cell in range(rows * columns):
                for neighbour in range(8 if linked[cell // columns, cell % columns] else 0):
                    i, j = (
                        cell // columns + _NEIGHBOURS[neighbour, 0],
                        cell % columns + _NEIGHBOURS[neighbour, 1],
                    )
                    is_free = 0 <= i < rows and 0 <= j < columns and not (used[0, i] and used[1, j])
                    if is_free and (of_source[left + i] == j or of_target[right + j] == i):
                        linked[i, j] = used[0, i] = used[1, j] = grew = True
        for place in range(columns + rows):
            i = of_target[right + place] if place < columns else place - columns
            j = place if place < columns else of_source[left + i]
            if min(i, j) >= 0 and not (used[0, i] or used[1, j]):
                linked[i, j] = used[0, i] = used[1, j] = True
        for cell in range(rows * columns):
            if linked[cell // columns, cell % columns]:
                found[0, count], found[1, count] = left + cell // columns, right + cell % columns
                count += 1
    return count
