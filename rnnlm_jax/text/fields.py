"""Choosing the column of a file of records that holds the text, or the two that hold a pair."""

import re
from collections.abc import Sequence

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.text.formats.base import Records
from rnnlm_jax.text.formats.tables import HEADING_WORDS
from rnnlm_jax.text.records import is_label, is_number, is_prose

Field = int | str  # a column's number, from 1, or its name

_TEXTS: tuple[str, ...] = (
    "text",
    "sentence",
    "content",
    "raw_content",
    "transcript",
    "transcription",
    "utterance",
    "line",
)
_TEXTS += ("body", "tokens")
_SOURCES, _TARGETS = ("source", "src"), ("target", "tgt", "trg")
# Beside one of these, `text` may not be what is meant. NeMo writes its hypotheses beside the references.
_OTHERS = ("pred_text", "prediction", "hypothesis", "hyp", "reference", "ref", "translation", "output")
ID_NAMES = ("id", "utt_id", "utterance_id", "key", "audio_filepath", "path", "file", "file_name")
_KNOWN_NAMES = frozenset((*_TEXTS, *_SOURCES, *_TARGETS, *_OTHERS, *ID_NAMES))
_LANGUAGE = re.compile(r"(?:.*\.)?[a-z]{2}(?:[-_][a-z]{2,4})?", re.IGNORECASE)


def is_header(names: Sequence[str], asked_for: Sequence[Field | None], of_pairs: bool) -> bool:
    """Whether a row with these cells in lower case names the columns. One usual name may be a pair's side."""
    own = {
        one
        for name in asked_for
        if isinstance(name, str)
        for one in (name.lower(), *(_spelled_out(name) if of_pairs else ()))
    }
    return bool(own & set(names)) or len(_KNOWN_NAMES & set(names)) > of_pairs


def text_column(records: Records, field: Field | None, key: str) -> int:
    """That of the `field`, or else the one that can only be the text. `key` is the setting of the field."""
    if field is not None:
        return column_of(records, field, key)
    names = [name.lower() for name in records.names or ()]
    prose = [column for column, cells in enumerate(records.sample) if is_prose(cells)]
    usual = [
        column
        for column, name in enumerate(names)
        if name in _TEXTS and not (any(cells := records.sample[column]) and all(map(is_number, cells)))
    ]
    rivals = [column for column in prose if names and names[column] in (*_TEXTS, *_OTHERS, *_TARGETS)]
    candidates = sorted({*rivals, *([one for one in usual if one in prose] or usual)} if usual else prose)
    if not records.sample or (records.hides_text and not usual):
        raise UserError(
            f"{_described(records)}, and its text may lie in a list of objects, which is not read. Extract "
            f"that, as with jq, or name another field with {key}="
        )
    candidates = [0] if len(records.sample) == 1 else candidates
    if len(candidates) != 1:
        example = _shown(records, (candidates or [0])[0])
        advice = f"Name the text's, as in: {key}={example}"
        if key == "refs_field" and records.names is None:
            advice += f". If each column is a reference, add num_refs={len(records.sample)}"
        raise UserError(f"{_described(records)}. {advice}")
    first_row = [cells[0] for cells in records.sample if cells]
    if records.names is None and first_row and all(map(HEADING_WORDS.fullmatch, first_row)):
        raise UserError(
            f"The first line of {records.path} may be a header. If it is, add "
            f"{key}={first_row[candidates[0]]}; if not, {key}={candidates[0] + 1}"
        )
    return candidates[0]


def id_column(records: Records, text: int) -> int | None:
    """One that may name each record."""
    for column, cells in enumerate(records.sample):
        is_named_so = records.names[column].lower() in ID_NAMES if records.names else column == 0
        if column != text and is_named_so and all(cells) and len(set(cells)) == len(cells) > 0:
            return column
    return None


def pair_columns(
    records: Records, chosen: Sequence[Field] | None, languages: Sequence[str | None]
) -> list[int]:
    """The source's and the target's: those `chosen`, those named for the `languages`, or the two texts."""
    if chosen is not None:
        return [column_of(records, field, "columns") for field in chosen]
    texts = [column for column, cells in enumerate(records.sample) if _may_be_a_side(cells)]
    texts = [0, 1] if len(records.sample) == 2 else texts
    # A field named `source` may say where a pair was found.
    sides = texts if len(texts) == 2 else [column for column in texts if is_prose(records.sample[column])]

    def side(language: str | None, usual: Sequence[str]) -> list[int]:
        own = [
            one
            for name in ([language, *_spelled_out(language)] if language else [])
            for one in _named(records, name)
        ]
        return own or [one for name in usual for one in _named(records, name) if one in sides]

    source, target = map(side, languages, (_SOURCES, _TARGETS))
    codes = [
        name
        for column, name in enumerate(records.names or ())
        if column in texts and _LANGUAGE.fullmatch(name)
    ]
    if all(languages) and len(codes) == len(texts) > 1 and not (source and target):
        raise UserError(
            f"{_described(records)}, which are not {' and '.join(map(str, languages))}. Correct source= and "
            "target=, or name the fields with columns=."
        )
    if len(texts) == 2 and (source or target):
        # One side's name tells the other.
        others = [column for column in texts if column not in source + target]
        source, target = source or others, target or others
    if len(source) == len(target) == 1 and source != target:
        return [*source, *target]
    if len(records.sample) < 2:
        raise UserError(f"{records.path} holds no pairs. Give a file that has two languages.")
    if len(texts) != 2:
        example = ",".join(_shown(records, column) for column in [*texts, 0, 1][:2])
        raise UserError(
            f"{_described(records)}. Name the source's and the target's, as in: \"columns=[{example}]\""
        )
    return texts


def column_of(records: Records, field: Field, key: str) -> int:
    found = _named(records, field) if isinstance(field, str) else [field - 1] * (field <= len(records.sample))
    if len(found) != 1:
        problem = f"{key}={field} names {'several' if found else 'none'} of them"
        raise UserError(f"{_described(records)}, and {problem}. Correct it.")
    return found[0]


def described_column(records: Records, column: int) -> str:
    return f"the field {records.names[column]}" if records.names else f"column {column + 1}"


def _named(records: Records, wanted: str) -> list[int]:
    """The columns with that name. Failing that, `en` stands for `translation.en`, `EN` and `en-US`."""
    names = records.names or []
    if wanted in names:
        return [names.index(wanted)]
    region = r"(?:[-_](?:[a-z]{2}|[a-z]{4}))?" if len(wanted) == 2 else ""
    loosely = re.compile(rf"(?:.*\.)?{re.escape(wanted)}{region}", re.IGNORECASE)
    return [column for column, name in enumerate(names) if loosely.fullmatch(name)]


def _spelled_out(code: str) -> list[str]:
    """A language's names in English, as far as Moses knows them."""
    from sacremoses.corpus import NonbreakingPrefixes  # It is slow to import.

    return [
        name for name, own in NonbreakingPrefixes().available_langs.items() if own == code.lower() != name
    ]


def _may_be_a_side(cells: Sequence[str]) -> bool:
    """Unlike ids, scores and a repeated notice. A dictionary's sides have single words."""
    is_repeated = len(cells) > 1 and len({cell[:20] for cell in cells}) == 1
    numbers = sum(bool(re.search(r"\d", cell)) for cell in cells)
    return any(cells) and not (is_repeated or (is_label(cells) and 2 * numbers > len(cells)))


def _shown(records: Records, column: int) -> str:
    return records.names[column] if records.names else str(column + 1)


def _described(records: Records) -> str:
    if records.names is None:
        return f"{records.path} is a table of {len(records.sample)} columns without a header"
    return f"{records.path} has the fields {', '.join(records.names[:20]) or '(none)'}"
