"""Lists as JSON or JSON lines. docs/rescoring.md has the layouts."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import open_input
from rnnlm_jax.hypotheses.formats.entries import Entry, finite
from rnnlm_jax.hypotheses.formats.lines import Lines
from rnnlm_jax.hypotheses.formats.list_reading import ListReading
from rnnlm_jax.hypotheses.formats.ranked import Ranked, entries_of
from rnnlm_jax.text.fields import ID_NAMES
from rnnlm_jax.text.reading import codec_of

NAME = "JSON"
_OPENING = re.compile(r"""\s*(?:[\[{]\s*)+"(?:[^"\\]|\\.)*"\s*[:,\]]""")
_SPACE = re.compile(r"[\s\ufeff]*")
_LISTS = ("hypotheses", "hyps", "nbest", "n_best", "candidates")
_SCORES = ("score", "logprob", "log_prob")
_TEXTS = ("text", "hypothesis", "hyp", "sentence", "translation", "transcript")
# The names in mlm-scoring's files.
_NUMBERED = re.compile(r"hyp_(\d+)")


def recognises(opening: list[str]) -> bool:
    return _OPENING.match("".join(opening[:5])) is not None


def read(lines: Lines, reading: ListReading) -> Iterator[Entry]:
    lists: dict[int, Ranked] = {}
    for line, name, value in _sentences(lines):
        try:
            sentence = _sentence_id(name, len(lists), reading)
            if sentence in lists:
                raise ValueError("it has come before")
            lists[sentence] = _ranked(value)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{lines.path}, {f'line {line}, ' if line else ''}sentence "
                f"{len(lists) if name is None else name}: {error}. Mend it; see docs/rescoring.md."
            ) from error
    yield from entries_of(lines.path, list(lists.items()), reading)


def _sentences(lines: Lines) -> Iterator[tuple[int | None, Any, Any]]:
    """Each one's line if it has its own, its id if it has one, and its hypotheses."""
    values = list(_values(lines))
    if len(values) == 1 and not _is_one_record(whole := values[0][1]):
        if isinstance(whole, dict):
            yield from ((None, *pair) for pair in whole.items())
            return
        values = [(None, value) for value in (whole if isinstance(whole, list) else [whole])]
    for line, value in values:
        yield line, _member(value, ID_NAMES), value


def _values(lines: Lines) -> Iterator[tuple[int | None, Any]]:
    """The file's one value, or that of each line."""
    try:
        if lines.path.is_file():
            # One line may hold it all, and be far over the usual limit.
            with open_input(lines.path, "rt", encoding=codec_of(lines.encoding)) as file:
                text = file.read()
        else:
            text = "\n".join(lines.with_empty())
        decoder, end, line = json.JSONDecoder(strict=False), 0, 1
        while (start := end + len(_SPACE.match(text, end)[0])) < len(text):  # type: ignore[index]
            line += text.count("\n", end, start)
            value, end = decoder.raw_decode(text, start)
            yield line, value
            line += text.count("\n", start, end)
    except json.JSONDecodeError as error:
        raise UserError(f"{lines.path}, line {error.lineno}: {error.msg}. Mend the JSON.") from error
    except (UnicodeError, RecursionError) as error:
        raise UserError(f"{lines.path} cannot be read: {error}. Check it, and data.encoding.") from error


def _is_one_record(value: Any) -> bool:
    return isinstance(value, dict) and any(key in _LISTS or _NUMBERED.fullmatch(key) for key in value)


def _member(value: Any, names: tuple[str, ...]) -> Any:
    return next((value[name] for name in names if name in value), None) if isinstance(value, dict) else None


def _sentence_id(name: Any, place: int, reading: ListReading) -> int:
    """A number is a sentence id, and any other name an utterance's."""
    if name is None:
        return place
    if re.fullmatch(r"0|[1-9][0-9]{0,8}", str(name)):
        return int(name)
    return reading.utterances.setdefault(str(name), len(reading.utterances))


def _ranked(value: Any) -> Ranked:
    hypotheses = value
    if isinstance(value, dict):
        numbered = {int(match[1]): value[key] for key in value if (match := _NUMBERED.fullmatch(key))}
        hypotheses = _member(value, _LISTS) or [numbered[rank] for rank in sorted(numbered)]
        if isinstance(scores := value.get("scores"), list):
            if len(scores) != len(hypotheses):
                raise ValueError(f"it has {len(scores)} scores for {len(hypotheses)} hypotheses")
            hypotheses = list(zip(hypotheses, scores, strict=True))
    if not (isinstance(hypotheses, list) and hypotheses):
        raise ValueError(f"it has no list of hypotheses, such as under {' or '.join(_LISTS[:3])}")
    return list(map(_hypothesis, hypotheses))


def _hypothesis(value: Any) -> tuple[str, float | None]:
    text, score = value, None
    if isinstance(value, dict):
        text, score = _member(value, _TEXTS), _member(value, _SCORES)
    elif isinstance(value, list | tuple) and len(value) == 2:
        text, score = value
    if not isinstance(text, str):
        raise ValueError("a hypothesis is neither a string, nor an object with text and score")
    # Half of a surrogate pair could not be written.
    return text.encode().decode(), None if score is None else finite(str(score))
