"""The files of a text, which may be named by a list, a glob or a folder."""

import glob
import os
import re
from pathlib import Path

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, format_suffix, in_numeric_order, user_path
from rnnlm_jax.core.typed_values import as_typed, is_several_lists, list_items
from rnnlm_jax.text.reading import existing_file

# What hubs, Spark and people leave beside a corpus's shards.
_NO_SHARD = re.compile(r"[._]|(readme|licen[cs]e|dataset_infos?)(\.|$)", re.IGNORECASE)
_SPLIT = re.compile(r"(?<![a-z])(train|dev|val|test)(?:ing|id|idation)?(?![a-z])")


def listed_paths(text: PathLike) -> list[str]:
    """The items of `[A,B]`, or else the one path."""
    name = os.fspath(text)
    is_list = name[:1] + name[-1:] == "[]" and not is_several_lists(name)
    return list_items(name) if is_list else [name]


def is_glob(text: PathLike) -> bool:
    return not os.path.lexists(path := user_path(text)) and glob.has_magic(str(path))


def absolute_text(text: PathLike) -> str:
    """What names the same files from any working folder."""
    if (items := listed_paths(text)) != [os.fspath(text)]:
        return as_typed(list(map(absolute_text, items)))
    return str(Path(glob.escape(str(Path.cwd())) if is_glob(text) else Path.cwd(), user_path(text)))


def matches(text: PathLike) -> list[Path]:
    """The files and folders that are there, of those that `text` names."""

    def of_item(item: str) -> list[Path]:
        if not is_glob(item):
            return [user_path(item)] if os.path.lexists(user_path(item)) else []
        found = map(Path, glob.glob(str(user_path(item)), recursive=True))  # noqa: PTH207
        typed = set(user_path(item).parts)
        return in_numeric_order(
            path for path in found if not any(map(_NO_SHARD.match, set(path.parts) - typed))
        )

    return [path for item in listed_paths(text) for path in of_item(item)]


def shards_of(text: PathLike) -> list[Path]:
    """A list keeps its order. A glob's and a folder's files go by name, with numbers by their values."""
    files: list[Path] = []
    for item in listed_paths(text):
        if not (found := matches(item)) and is_glob(item) and " " not in item:
            raise UserError(f"No file matches {user_path(item).absolute()}. Check the pattern.")
        # With **, a file matches both by itself and through its folder.
        files += dict.fromkeys(
            file
            for path in found or [existing_file(item)]
            for file in (_in_folder(path) if path.is_dir() else [existing_file(path)])
        )
    if not files:
        raise UserError(f"{text} names no file. Give one or more.")
    return files


def files_behind(*texts: PathLike | None) -> list[Path]:
    """All files of those texts that are there, so that no output replaces one."""
    found = [path for text in texts if text is not None for path in matches(text)]
    return [file for path in found for file in (_below(path) if path.is_dir() else [path])]


def _below(folder: Path) -> list[Path]:
    return in_numeric_order(
        path
        for path in folder.rglob("*")
        if not (path.is_dir() or any(map(_NO_SHARD.match, path.relative_to(folder).parts)))
    )


def _in_folder(folder: Path) -> list[Path]:
    """Its files, unless some seem to be another text: another language's, or a test text."""
    if not (files := _below(folder)):
        raise UserError(f"{folder} is a folder without files. Give a text file, or a folder of them.")
    kinds = {re.sub(r"\.(?:\d.*|[a-z]\d+)?$|\d", "", format_suffix(file)): file for file in files}
    splits = {
        split: file for file in files for split in _SPLIT.findall(str(file.relative_to(folder)).lower())[:1]
    }
    for first, second, *_ in (group.values() for group in (kinds, splits) if len(group) > 1):
        pattern = "**/*train*" if "train" in splits and splits.keys() - {"train"} else f"**/*{first.suffix}"
        raise UserError(
            f"{folder} is a folder of files that seem to be different texts, such as "
            f"{first.relative_to(folder)} and {second.relative_to(folder)}. Choose with a list or a glob, "
            f"such as '{folder / pattern}'"
        )
    return files
