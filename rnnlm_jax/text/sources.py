"""Text that comes as a list of strings or through a pipe, put in a temporary file for the usual readers."""

import os
import shutil
import uuid
from collections.abc import Iterable, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any, overload

from rnnlm_jax.core.errors import UserError, WrongType, require_type
from rnnlm_jax.core.files import PathLike, absolute_path, open_input, temporary_folder
from rnnlm_jax.core.keys import from_keys, key_values, keys_of
from rnnlm_jax.core.settings import Kind
from rnnlm_jax.store.checksums import contents_hash
from rnnlm_jax.text.reading import COMPOSING_UTF8, check_encoding

# A file, or its lines.
Text = PathLike | Iterable[str]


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
    folder = temporary_folder() / contents_hash(scratch)[:16]
    folder.mkdir(exist_ok=True)
    return scratch.replace(folder / f"{key} (a list)")


def _names_file(item: object) -> bool:
    # Unlike `Path.is_file`, this does not raise at a long sentence.
    return isinstance(item, str) and os.path.isfile(item)  # noqa: PTH113


def as_files(texts: Sequence[Text], key: str, encoding: str) -> list[PathLike]:
    return [as_file(text, f"{key}[{index}]", encoding) for index, text in enumerate(texts)]


def with_absolute_paths(settings: Kind, encoding: str) -> Kind:
    """A copy whose inputs hold from any working folder, with files in the place of lists of lines."""

    def path(text: Any, key: str) -> Any:
        return text if isinstance(text, int) else absolute_path(as_file(text, key, encoding))

    # Through the keys, so that a number that was given as text is not taken for a path.
    values = key_values(from_keys(type(settings), key_values(settings)))
    for key, declared in keys_of(type(settings)).items():
        if declared.rules.is_input:
            values[key] = (
                [path(one, key) for one in values[key]] if declared.is_list else path(values[key], key)
            )
    return from_keys(type(settings), values)


def checked_strings(strings: Iterable[object], key: str) -> Iterable[str]:
    def checked(index: int, string: object) -> str:
        if not isinstance(string, str):
            hint = 'Join its words: " ".join(words)' if isinstance(string, (list, tuple)) else "Give strings."
            raise WrongType(f"{key}[{index}] is of type {type(string).__name__}, not a sentence. {hint}")
        return string

    require_type(key, strings, list)
    return starmap(checked, enumerate(strings))


def rereadable(file: Path) -> Path:
    """`file`, or a copy of all that it gives if it is a pipe."""
    if file.is_file():
        return file
    copy = temporary_folder() / uuid.uuid4().hex[:16] / f"{file.stem} (a pipe)"
    copy.parent.mkdir()
    with open_input(file) as source, copy.open("wb") as sink:
        shutil.copyfileobj(source, sink)
    return copy
