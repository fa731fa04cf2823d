"""Links between the words of sentence pairs: learning them, symmetrising them, and their files."""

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


class LinkRanges(NamedTuple):
    """For each token of one side, the lowest and highest token of the other side that it is linked to."""

    bounds: np.ndarray  # [sentences + 1]: of this side's tokens
    lowest: np.ndarray  # [tokens]: 2**62 if it has no link
    highest: np.ndarray  # [tokens]: -1 if it has no link


def link_ranges(side: Sentences, tokens: np.ndarray, other_tokens: np.ndarray) -> LinkRanges:
    """Link i joins `tokens[i]` of this `side` to `other_tokens[i]`."""
    lowest, highest = np.full(len(side.ids), 2**62), np.full(len(side.ids), -1)
    np.minimum.at(lowest, tokens, other_tokens)
    np.maximum.at(highest, tokens, other_tokens)
    return LinkRanges(side.bounds, lowest, highest)


def align(bitext: Bitext, config: AlignConfig) -> Links:
    cells = find_cells(bitext)
    models = ["ibm1"] * config.ibm1 + ["ibm2"] * config.ibm2 + ["hmm"] * config.hmm

    def one_way(reverse: bool) -> np.ndarray:
        aligner = Aligner(bitext, cells, reverse)
        for model in models:
            aligner.maximize(model, aligner.expect(model))
        aligner.expect(models[-1])
        return aligner.links

    with ThreadPoolExecutor(2) as pool:
        return symmetrized(bitext, *pool.map(one_way, (False, True)))


def symmetrized(bitext: Bitext, target_links: np.ndarray, source_links: np.ndarray) -> Links:
    """Join two one-way alignments by grow-diag-final-and (Koehn et al., 2003).

    Each has, for every token of that side, its link's position in the other sentence, or -1.
    """
    longest = max(side.lengths.max() for side in bitext)
    most = len(target_links) + len(source_links)
    links = Links(np.empty(most, np.int64), np.empty(most, np.int64))
    linked = np.empty((longest, longest), bool)
    used = np.empty((2, longest), bool)
    count = _grow(bitext.source.bounds, bitext.target.bounds, target_links, source_links, linked, used, links)
    return Links(links.source[:count], links.target[:count])


def write_links(links: Links, bitext: Bitext, path: Path) -> None:
    pairs = bitext.source.owners()[links.source]
    places = (linked - side.bounds[pairs] for linked, side in zip(links, bitext, strict=True))
    texts = list(map("{}-{}".format, *map(np.ndarray.tolist, places)))
    with replacing(path) as scratch, scratch.open("w", newline="\n") as file:
        bounds = np.searchsorted(links.source, bitext.source.bounds).tolist()
        file.writelines(" ".join(texts[first:end]) + "\n" for first, end in pairwise(bounds))


def read_links(path: Path, bitext: Bitext, kept: np.ndarray, encoding: str = "utf-8") -> Links:
    """The file has a line for every training pair, and `bitext` only the pairs where `kept` is true."""
    lines = list(read_lines(path, encoding))
    if len(lines) < len(kept) or any(map(str.strip, lines[len(kept) :])):
        raise UserError(
            f"The numbers of lines differ: {path} has {len(lines):,}, and the training text {len(kept):,}. "
            "Give each pair one line, which is empty if it has no links."
        )
    source, target = bitext
    tokens = array("q")
    for pair, index in enumerate(np.flatnonzero(kept).tolist()):
        for text in lines[index].split():
            link = _LINK.fullmatch(text)
            if not link or int(link[1]) >= source.lengths[pair] or int(link[2]) >= target.lengths[pair]:
                raise UserError(
                    f"{path}, line {index + 1}: {text[:40]!r} is no link between {source.lengths[pair]} "
                    f"source and {target.lengths[pair]} target words. Write SOURCE-TARGET, counting the "
                    "tokens from 0."
                )
            tokens.extend((source.bounds[pair] + int(link[1]), target.bounds[pair] + int(link[2])))
    return Links(*np.unique(np.array(tokens, np.int64).reshape(-1, 2), axis=0).T.copy())


@njit(nogil=True)
def _grow(
    source_bounds: np.ndarray,
    target_bounds: np.ndarray,
    target_links: np.ndarray,
    source_links: np.ndarray,
    linked: np.ndarray,
    used: np.ndarray,
    links: Links,
) -> int:
    """Fill in `links` and return their number. `linked` and `used` are scratch space for one pair."""
    source_used, target_used = used[0], used[1]
    source_tokens, target_tokens = links
    count = 0
    for pair in range(len(source_bounds) - 1):
        first_source, first_target = source_bounds[pair], target_bounds[pair]
        rows, columns = source_bounds[pair + 1] - first_source, target_bounds[pair + 1] - first_target
        for place in range(max(rows, columns)):
            source_used[place] = target_used[place] = False
        # The intersection.
        for i in range(rows):
            for j in range(columns):
                linked[i, j] = source_links[first_source + i] == j and target_links[first_target + j] == i
                if linked[i, j]:
                    source_used[i] = target_used[j] = True
        # Grow-diag: add neighbours from the union, if either word is still without a link.
        grew = True
        while grew:
            grew = False
            for cell in range(rows * columns):
                row, column = cell // columns, cell % columns
                if not linked[row, column]:
                    continue
                for neighbour in range(len(_NEIGHBOURS)):
                    i, j = row + _NEIGHBOURS[neighbour, 0], column + _NEIGHBOURS[neighbour, 1]
                    is_free = 0 <= i < rows and 0 <= j < columns and not (source_used[i] and target_used[j])
                    if is_free and (
                        source_links[first_source + i] == j or target_links[first_target + j] == i
                    ):
                        linked[i, j] = source_used[i] = target_used[j] = grew = True
        # Final-and: add the union's links between two words that both have none.
        for place in range(columns + rows):
            i = target_links[first_target + place] if place < columns else place - columns
            j = place if place < columns else source_links[first_source + i]
            if min(i, j) >= 0 and not (source_used[i] or target_used[j]):
                linked[i, j] = source_used[i] = target_used[j] = True
        for cell in range(rows * columns):
            if linked[cell // columns, cell % columns]:
                source_tokens[count], target_tokens[count] = (
                    first_source + cell // columns,
                    first_target + cell % columns,
                )
                count += 1
    return count
