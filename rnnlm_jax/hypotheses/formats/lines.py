"""What the readers of lists, graphs and weights share."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from rnnlm_jax.core.errors import UserError
from rnnlm_jax.core.files import PathLike, in_numeric_order, user_path
from rnnlm_jax.hypotheses.formats.entries import UNLABELLED, Features, finite
from rnnlm_jax.text.reading import read_lines


class Lines:
    """One pass over a file's lines that are not empty, so that it may be a pipe.

    A ValueError in `located` gets the file and the latest line's number.
    """

    def __init__(self, path: Path, encoding: str) -> None:
        self.path = path
        self.number = 0
        self.encoding = encoding
        self._count = 0
        self._rest = self._filled()

    def _filled(self) -> Iterator[tuple[int, str]]:
        number = 0
        for number, line in enumerate(read_lines(self.path, self.encoding), 1):
            if line and not line.isspace():
                yield number, line
        self._count = number

    def with_empty(self) -> list[str]:
        """All lines, if none has been taken yet."""
        filled = dict(self._rest)
        return [filled.get(number, "") for number in range(1, self._count + 1)]

    def __iter__(self) -> Iterator[str]:
        for number, line in self._rest:
            self.number = number
            yield line

    def peek(self, count: int) -> list[str]:
        """Up to `count` of the next lines, which will be read again."""
        ahead = list(islice(self._rest, count))
        self._rest = chain(ahead, self._rest)
        return [line for _, line in ahead]

    def unknown_format(self, what: str, formats: str) -> UserError:
        return UserError(
            f"{self.path} is no {what} in a format that can be read here. Those are: {formats}. "
            "docs/rescoring.md shows each."
        )

    @contextmanager
    def located(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise UserError(
                f"{self.path}, line {self.number}: {error}. Mend the line, or write the file again."
            ) from error


def whole_number(text: str, what: str) -> int:
    if not (text := text.strip()).isdecimal() or len(text) > 9:
        raise ValueError(f"the {what} {text[:60]!r} is not a whole number from 0 to 999,999,999")
    return int(text)


def files_of(path: PathLike, preferred: str) -> list[Path]:
    """The file `path`, or a folder's files in numeric order: those with the `preferred` suffix, if any."""
    path = user_path(path)
    if not path.is_dir():
        return [path]
    files = [
        file for file in path.iterdir() if file.is_file() and file.name[0] != "." and file.suffix != ".idx"
    ]
    if not files:
        raise UserError(f"The folder {path} holds no files. Give one that has a file for each sentence.")
    return in_numeric_order([file for file in files if preferred in file.suffixes] or files)


def thot_header(line: str) -> list[tuple[str, float]]:
    """The names and weights in `# name 1 , name 2`, or in `# 1 2`."""
    tokens = line.strip().removeprefix("#").replace(",", " ").split()
    if all(re.fullmatch(r"[-+.\d][-+.\de]*", token) for token in tokens):
        return [(UNLABELLED, finite(token, "weight")) for token in tokens]
    if len(tokens) % 2:
        raise ValueError("expected a header such as: # wpw 1 , lmw 0.5")
    return [(name, finite(weight, "weight")) for name, weight in zip(tokens[::2], tokens[1::2], strict=True)]


def gathered(pairs: Iterable[tuple[str, float]]) -> Features:
    """Group (name, value) pairs into each feature's list of values."""
    features: Features = {}
    for name, value in pairs:
        features.setdefault(name, []).append(value)
    return features


def thot_components(field: str, names: list[str]) -> list[float]:
    """Parse the feature values of a Thot hypothesis or arc, one for each of any `names`."""
    values = [finite(token, "component") for token in field.split()]
    if names and len(values) != len(names):
        raise ValueError(f"there are {len(values)} components, where {len(names)} came before")
    return values


def are_numbers(field: str) -> bool:
    return re.fullmatch(r"\s*(?:-?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?(?:\s+|$))+", field) is not None


def modules_in(package: ModuleType) -> list[ModuleType]:
    return [import_module(f"{package.__name__}.{module.name}") for module in iter_modules(package.__path__)]
