"""Text that comes as a list of strings or through a pipe, put in a temporary file for the usual readers."""

import os
import re
import shutil
import uuid
from collections.abc import Iterable, Sequence
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, overload

from rnnlm_jax.core.errors import UserError, WrongType, require_type
from rnnlm_jax.core.files import PathLike, in_numeric_order, open_input, temporary_folder
from rnnlm_jax.core.keys import from_keys, key_values, keys_of
from rnnlm_jax.core.settings import Kind
from rnnlm_jax.core.typed_values import as_typed
from rnnlm_jax.store.checksums import contents_hash
from rnnlm_jax.text.reading import check_encoding, codec_of
from rnnlm_jax.text.shards import absolute_text

# A file, a glob or a folder; several of those; or the text's lines.
Text = PathLike | Iterable[PathLike]
_PATH = re.compile(r"\S*[./]\S+")
_OPENING_ITEMS = 1000


@overload
def as_file(text: Text, key: str, encoding: str) -> PathLike: ...
@overload
def as_file(text: Text | None, key: str, encoding: str) -> PathLike | None: ...
def as_file(text: Text | None, key: str, encoding: str) -> PathLike | None:
    """A path as it is, files as `[A,B]`, or a file in `encoding` with a line for each string.

    `key` names it in messages.
    """
    if text is None or isinstance(text, (str, os.PathLike)):
        return text
    check_encoding(encoding)
    require_type(key, text, list)
    opening = list(islice(unread := iter(text), _OPENING_ITEMS))
    if _are_files(opening, key):
        # A set, or what a generator finds in a folder, has no order of its own.
        files = [os.fspath(file) for file in (*opening, *unread)]
        return as_typed(files if isinstance(text, Sequence) else in_numeric_order(map(Path, files)))
    scratch = temporary_folder() / uuid.uuid4().hex
    with scratch.open("w", encoding=codec_of(encoding)) as file:
        for index, line in enumerate(checked_strings(chain(opening, unread), key)):
            try:
                file.write(line.rstrip("\r\n").replace("\n", " ").replace("\r", " ") + "\n")
            except UnicodeError as error:
                raise UserError(f"{key}[{index}] is not valid {encoding}: {error}. Correct it.") from error
    # Named by its content, so that a loop over the same list does not fill the disk.
    folder = temporary_folder() / contents_hash(scratch)[:16]
    folder.mkdir(exist_ok=True)
    return scratch.replace(folder / f"{key} (a list)")


def _are_files(items: list[Any], key: str) -> bool:
    """Whether they are paths, or strings that look like paths and name files."""
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    if any(isinstance(item, os.PathLike) for item in items):
        return True
    # Unlike `Path.is_file`, this does not raise at a long sentence.
    exists = os.path.isfile
    if not all(_PATH.fullmatch(item) or exists(item) for item in items) or not any(map(exists, items)):
        return False
    if not any(re.search(r"[./]", item) for item in items):
        raise UserError(
            f"{key} is a list of sentences, and {items[0]} is a file. Give files as Path objects; or if that "
            "is a sentence, end it with a newline."
        )
    return True


def as_files(texts: Sequence[Text], key: str, encoding: str) -> list[PathLike]:
    return [as_file(text, f"{key}[{index}]", encoding) for index, text in enumerate(texts)]


def with_absolute_paths(settings: Kind, encoding: str) -> Kind:
    """A copy whose inputs hold from any working folder, with files in the place of lists of lines."""

    def path(text: Any, key: str) -> Any:
        return text if isinstance(text, int | None) else absolute_text(as_file(text, key, encoding))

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
