"""Keyed transcripts: Kaldi's `ID words`, sclite's `words (ID)` and Sphinx's `words (ID SCORE)`."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike

log = logging.getLogger(__name__)

# A digit, and something that no number has: utt1, spk1-001, 84-121123-0000.
_ID = re.compile(r"(?=.*\d)(?=.*(?:[A-Za-z_]|\d-\d))[!-~]{4,}")
_LEADING = re.compile(r"\s*(?P<id>\S+)\s*(?P<words>.*)")
_TRAILING = re.compile(r"(?P<words>.*)\((?P<id>[^\s()]+)(?:\s+-?\d+(?:\.\d+)?)?\)\s*")
# So many lines do not each begin with another name like A380 by chance.
_CERTAIN_LINES = 20


class Transcripts(NamedTuple):
    """A file's lines and their utterance `ids`, which are None if lines are paired by position."""

    path: PathLike
    lines: list[str]
    ids: list[str] | None = None
    record_ids: list[str] | None = None  # from a field of its records, which need not be utterances' ids
    record_sizes: Sequence[int] = ()  # in lines

    def of(self, ids: Sequence[str], source: PathLike) -> list[str]:
        """The lines of the utterances `ids`. `source` is the file that asks for them, for the error."""
        by_id = dict(zip(self.ids or (), self.lines, strict=False))
        if missing := [utterance for utterance in ids if utterance not in by_id]:
            raise UserError(
                f"{self.path} lacks {len(missing):,} of the {len(ids):,} utterances of {source}, such as "
                f"{missing[0]}. Give each a line with its id; if these are no ids, add keyed=false."
            )
        return [by_id[utterance] for utterance in ids]


def looks_like_id(token: str) -> bool:
    return _ID.fullmatch(token) is not None


def has_ids(lines: Sequence[str]) -> bool:
    """Whether nearly every line has what can only be an utterance id."""
    labels = [fields[0] for line in lines if len(fields := line.split(maxsplit=1)) > 1]
    numbered = {label for label in labels if any(map(str.isdigit, label))}
    if len(numbered) >= max(0.9 * len(lines), _CERTAIN_LINES):
        return True
    return bool(matches := _id_matches(lines, None)) and _are_certain(matches)


def without_ids(lines: Iterable[str], opening: Sequence[str]) -> Iterator[str]:
    """The words of each line, in a file that `has_ids` in its `opening`."""
    form = next((match.re for match in _id_matches(opening, None)), _LEADING)
    for line in lines:
        yield match["words"].rstrip() if (match := form.fullmatch(line)) else line


def split_ids(path: PathLike, lines: list[str], keyed: bool | None) -> Transcripts:
    """Separate each line's utterance id from its words, if the file is `keyed`.

    With `keyed` None, it is taken to be if it has several lines and each has something like an id.
    """
    if keyed is False or not (matches := _id_matches(lines, keyed)):
        return Transcripts(path, lines)
    ids = Counter(match["id"] for match in matches)
    if len(ids) < len(matches):
        raise UserError(
            f"{path} has the utterance {ids.most_common(1)[0][0]} twice. Keep one line for each; if "
            "these are no ids, add keyed=false."
        )
    if not keyed:
        if not _are_certain(matches):
            raise ids_or_words(path, matches[0]["id"])
        log.info(f"{path} is read as keyed by utterance, with ids such as {matches[0]['id']}.")
    return Transcripts(path, [match["words"].strip() for match in matches], list(ids))


def ids_or_words(path: PathLike, example: str) -> UserError:
    return UserError(
        f"The lines of {path} begin with tokens such as {example}. If those are utterance ids, add "
        "keyed=true; if they are words, keyed=false"
    )


def _id_matches(lines: Sequence[str], keyed: bool | None) -> list[re.Match[str]]:
    """A match for each line that is not empty, if all have an id in the same place."""
    filled = [line for line in lines if line.strip()]
    for form in (_TRAILING, _LEADING):
        if all(match and (keyed or looks_like_id(match["id"])) for match in map(form.fullmatch, filled)):
            matches = list(filter(None, map(form.fullmatch, filled)))
            if keyed or 2 * len({match["id"] for match in matches}) > max(len(filled), 2):
                return matches
    return []


def _are_certain(matches: list[re.Match[str]]) -> bool:
    """Unlike names such as A380 and B-52, ids share a stem or are compound."""
    ids = [match["id"] for match in matches]
    return (
        matches[0].re is _TRAILING
        or len(ids) >= _CERTAIN_LINES
        or (ids[0][:2].isalpha() and len({name[:2] for name in ids}) == 1)
        or all(re.search(r"_|\d\D+\d|\d{5}", name) for name in ids)
    )


def side_by_side(files: Sequence[Transcripts]) -> list[list[str]]:
    """Each file's lines. Keyed files must have the same utterances, and take the order of the first.

    So do files of records that have the same ids.
    """
    keyed = [file for file in files if file.ids is not None]
    plain = [file for file in files if file.ids is None]
    if keyed and plain:
        raise UserError(
            f"The lines of {keyed[0].path} have utterance ids, and those of {plain[0].path} do not. Give ids "
            "in all files or in none; if these are no ids, add keyed=false."
        )
    # This raises if a file has an utterance that the first lacks.
    for file in keyed[1:]:
        keyed[0].of(file.ids or (), file.path)
    if keyed:
        return [file.of(keyed[0].ids or (), keyed[0].path) for file in files]
    return [_in_order_of(files[0], file) for file in files]


def _in_order_of(first: Transcripts, file: Transcripts) -> list[str]:
    if len(first.record_sizes) == len(file.record_sizes):
        for number, (size, own) in enumerate(zip(first.record_sizes, file.record_sizes, strict=True), 1):
            if size != own:
                raise UserError(
                    f"Record {number} has {size} line(s) in {first.path} and {own} in {file.path}, and "
                    "each line is a sentence. Remove the line ends within records."
                )
    order, ids = first.record_ids or [], file.record_ids or []
    if order and set(order) == set(ids):
        return file._replace(ids=ids).of(order, first.path)
    shared = set(order) & set(ids)
    if 2 * len(shared) > len(order) and any(a != b and a in shared for a, b in zip(order, ids, strict=False)):
        raise UserError(
            f"{first.path} and {file.path} share most ids but not their order, and only one has "
            f"{min(set(order) ^ set(ids))}. Give both the same records."
        )
    return file.lines
