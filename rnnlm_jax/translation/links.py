"""Links between the words of sentence pairs, and their files, which are read and written in blocks."""

import re
from collections.abc import Iterator, Sequence
from itertools import compress, count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.jit import njit
from rnnlm_jax.text.parallel import Bitext
from rnnlm_jax.text.reading import read_lines, split_words
from rnnlm_jax.text.sentences import Sentences

_LINK = re.compile(r"(\d{1,9})-(\d{1,9})", re.ASCII)
_SPACE, _TAB, _CR, _LF, _DASH, _ZERO, _NINE = b" \t\r\n-09"
_BLOCK_TOKENS = 1 << 19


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


def links_as_text(links: Links, bitext: Bitext) -> bytes:
    """A line for each pair, such as `0-0 1-2`."""
    digits = len(str(max(side.lengths.max() for side in bitext)))
    text = np.empty(len(links.source) * (2 * digits + 2) + len(bitext.source), np.uint8)
    return text[: _format(links, bitext.source.bounds, bitext.target.bounds, text)].tobytes()


def link_blocks(
    path: Path,
    bitext: Bitext,
    blocks: Sequence[slice],
    kept: np.ndarray | None = None,
    encoding: str = "utf-8",
) -> Iterator[Links]:
    """The links of each of the `blocks` of pairs, which must cover the text, as if it stood alone.

    The file has a line for every training pair, and `bitext` only the pairs where `kept` is true.
    """
    kept = np.ones(len(bitext.source), bool) if kept is None else kept
    numbered = compress(zip(count(1), _a_line_for_each(path, len(kept), encoding)), kept)
    for pairs in blocks:
        numbers, lines = zip(*islice(numbered, pairs.stop - pairs.start), strict=True)
        source, target = block = bitext.select(pairs)
        text = np.frombuffer(("\n".join(lines) + "\n").encode(), np.uint8)
        keys = np.empty(len(text) // 4 + 1, np.int64)
        links, good_lines = _parse(text, source.bounds, target.bounds, keys)
        if good_lines < len(lines):
            raise _bad_link(f"{path}, line {numbers[good_lines]}", lines[good_lines], block, good_lines)
        keys = np.sort(keys[:links])
        yield Links(*np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(len(target.ids), 1)))
    # This reads to the file's end, where it is checked.
    next(numbered, None)


def read_links(path: Path, bitext: Bitext) -> Links:
    blocks = bitext.cuts(_BLOCK_TOKENS)
    shifted = [
        [tokens + side.bounds[pairs.start] for tokens, side in zip(links, bitext, strict=True)]
        for pairs, links in zip(blocks, link_blocks(path, bitext, blocks), strict=True)
    ]
    return Links(*np.hstack(shifted))


def import_links(path: Path, bitext: Bitext, kept: np.ndarray, encoding: str) -> Iterator[bytes]:
    """A user's file, checked, as the text that `links_as_text` gives."""
    blocks = bitext.cuts(_BLOCK_TOKENS)
    for pairs, links in zip(blocks, link_blocks(path, bitext, blocks, kept, encoding), strict=True):
        yield links_as_text(links, bitext.select(pairs))


def _a_line_for_each(path: Path, pairs: int, encoding: str) -> Iterator[str]:
    lines, has_more = 0, False
    for lines, line in enumerate(read_lines(path, encoding), 1):
        if lines <= pairs:
            yield line
        else:
            has_more |= bool(line.strip())
    if lines < pairs or has_more:
        raise UserError(
            f"The numbers of lines differ: {path} has {lines:,}, and the training text {pairs:,}. "
            "Give each pair one line, which is empty if it has no links."
        )


def _bad_link(place: str, line: str, bitext: Bitext, pair: int) -> UserError:
    rows, columns = (side.lengths[pair] for side in bitext)

    def is_link(text: str) -> bool:
        link = _LINK.fullmatch(text)
        return link is not None and int(link[1]) < rows and int(link[2]) < columns

    culprit = next(text for text in split_words(line) if not is_link(text))
    return UserError(
        f"{place}: {culprit[:40]!r} is no link between {rows} source and {columns} target words. "
        "Write SOURCE-TARGET, counting the tokens from 0."
    )


@njit(nogil=True)
def _parse(
    text: np.ndarray, source_bounds: np.ndarray, target_bounds: np.ndarray, keys: np.ndarray
) -> tuple[int, int]:
    """Write each link as `source token * target tokens + target token`, as far as the lines are good.

    Returns the numbers of links and of good lines.
    """
    links = pair = number = digits = 0
    left = -1
    for letter in text:
        if _ZERO <= letter <= _NINE and digits < 9:
            number, digits = 10 * number + (letter - _ZERO), digits + 1
        elif letter == _DASH and digits and left < 0:
            left, number, digits = number, 0, 0
        elif letter in (_SPACE, _TAB, _CR, _LF):
            if digits or left >= 0:
                source, target = source_bounds[pair] + left, target_bounds[pair] + number
                is_whole = digits > 0 and left >= 0
                if not is_whole or source >= source_bounds[pair + 1] or target >= target_bounds[pair + 1]:
                    break
                keys[links] = source * target_bounds[-1] + target
                links, left, number, digits = links + 1, -1, 0, 0
            pair += letter == _LF
        else:
            break
    return links, pair


@njit(nogil=True)
def _format(links: Links, source_bounds: np.ndarray, target_bounds: np.ndarray, text: np.ndarray) -> int:
    sources, targets = links
    link = size = 0
    for pair in range(len(source_bounds) - 1):
        line_start = size
        while link < len(sources) and sources[link] < source_bounds[pair + 1]:
            left, right = sources[link] - source_bounds[pair], targets[link] - target_bounds[pair]
            for number, after in ((left, _DASH), (right, _SPACE)):
                unit = 1
                while 10 * unit <= number:
                    unit *= 10
                while unit:
                    text[size] = _ZERO + number // unit % 10
                    size, unit = size + 1, unit // 10
                text[size] = after
                size += 1
            link += 1
        size -= size > line_start
        text[size] = _LF
        size += 1
    return size
