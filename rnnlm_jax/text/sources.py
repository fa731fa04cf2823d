"""Text that comes as a list of strings or through a pipe, put in a temporary file for the usual readers."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import overload

from rnnlm_jax.core.errors import UserError, WrongType
from rnnlm_jax.core.files import PathLike, open_input, temporary_folder
from rnnlm_jax.text.reading import COMPOSING_UTF8, check_encoding

# A file, or its lines.
Text = PathLike | Iterable[str]
# For a field that takes a `Text`, but is annotated as a string because Hydra allows no such union.
TAKES_LINES = {"type": Text | None}


@overload
def as_file(text: Text, key: str, encoding: str) -> PathLike: ...
@overload
def as_file(text: Text | None, key: str, encoding: str) -> PathLike | None: ...
def as_file(text: Text | None, key: str, encoding: str) -> PathLike | None:
    """A path as it is, or a file in `encoding` with a line for each string. `key` names it in messages."""
    if text is None or isinstance(text, (str, os.PathLike)):
        return text
    check_encoding(encoding)
    if isinstance(text, list) and text and all(map(_names_file, text)):
        raise UserError(
            f"{key} is a list of sentences, and {text[0]} is a file. Give one file's path without the []; or "
            "if that is a sentence, end it with a newline."
        )
    scratch = temporary_folder() / uuid.uuid4().hex
    with scratch.open("w", encoding="utf-8" if encoding.lower() == COMPOSING_UTF8 else encoding) as file:
        for index, line in enumerate(checked_strings(text, key)):
            try:
                file.write(line.rstrip("\r\n").replace("\n", " ").replace("\r", " ") + "\n")
            except UnicodeError as error:
                raise UserError(f"{key}[{index}] is not valid {encoding}: {error}. Correct it.") from error
    # Named by its content, so that a loop over the same list does not fill the disk.
    with scratch.open("rb") as written:
        folder = temporary_folder() / hashlib.file_digest(written, "sha256").hexdigest()[:16]
    folder.mkdir(exist_ok=True)
    return scratch.replace(folder / f"{key} (a list)")


def _names_file(item: object) -> bool:
    # Unlike `Path.is_file`, this does not raise at a long sentence.
    return isinstance(item, str) and os.path.isfile(item)  # noqa: PTH113


def as_files(texts: Sequence[Text], key: str, encoding: str) -> list[PathLike]:
    return [as_file(text, f"{key}[{index}]", encoding) for index, text in enumerate(texts)]


def checked_strings(strings: Iterable[object], key: str) -> Iterable[str]:
    for index, string in enumerate(strings):
        if not isinstance(string, str):
            hint = 'Join its words: " ".join(words)' if isinstance(string, (list, tuple)) else "Give strings."
            raise WrongType(f"{key}[{index}] is of type {type(string).__name__}, not a sentence. {hint}")
        yield string


def rereadable(file: Path) -> Path:
    """`file`, or a copy of all that it gives if it is a pipe."""
    if file.is_file():
        return file
    copy = temporary_folder() / uuid.uuid4().hex[:16] / f"{file.stem} (a pipe)"
    copy.parent.mkdir()
    with open_input(file) as source, copy.open("wb") as sink:
        shutil.copyfileobj(source, sink)
    return copy
