"""Transcripts keyed by utterance: Kaldi's `ID words`, and sclite's `words (ID)`."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike

log = logging.getLogger(__name__)

# A digit, and something that no number has: utt1, spk1-001, 84-121123-0000.
_ID = re.compile(r"(?=.*\d)(?=.*(?:[A-Za-z_]|\d-\d))[!-~]{4,}")
_LEADING = re.compile(r"\s*(?P<id>\S+)\s*(?P<words>.*)")
_TRAILING = re.compile(r"(?P<words>.*)\((?P<id>[^\s()]+)\)\s*")


class Transcripts(NamedTuple):
    """A file's lines and their utterance `ids`, which are None if lines are paired by position."""

    path: PathLike
    lines: list[str]
    ids: list[str] | None = None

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


def split_ids(path: PathLike, lines: list[str], keyed: bool | None) -> Transcripts:
    """Separate each line's utterance id from its words, if the file is `keyed`.

    With `keyed` None, it is taken to be if it has several lines and each has something like an id.
    """
    if keyed is False:
        return Transcripts(path, lines)
    filled = [line for line in lines if line.strip()]
    for form in (_TRAILING, _LEADING):
        if not all(match and (keyed or looks_like_id(match["id"])) for match in map(form.fullmatch, filled)):
            continue
        matches = list(filter(None, map(form.fullmatch, filled)))
        ids = Counter(match["id"] for match in matches)
        if not keyed and 2 * len(ids) <= max(len(filled), 2):
            continue
        if len(ids) < len(filled):
            raise UserError(
                f"{path} has the utterance {ids.most_common(1)[0][0]} twice. Keep one line for each; if "
                "these are no ids, add keyed=false."
            )
        if not keyed:
            log.info(f"{path} is read as keyed by utterance, with ids such as {matches[0]['id']}.")
        return Transcripts(path, [match["words"].strip() for match in matches], list(ids))
    return Transcripts(path, lines)


def side_by_side(files: Sequence[Transcripts]) -> list[list[str]]:
    """Each file's lines. Keyed files must have the same utterances, and take the order of the first."""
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
    return [file.of(keyed[0].ids or (), keyed[0].path) if keyed else file.lines for file in files]
