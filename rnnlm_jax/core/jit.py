"""Numba's `njit`, with a cache that survives damage and a read-only installation."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from rnnlm_jax.core.cache import cache_folder
from rnnlm_jax.core.files import replacing


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = _Cache(function)
        return dispatcher

    return decorate


class _OurLocator(caching.UserWideCacheLocator):
    """Our own cache folder, for when none of the places that Numba tries is writable."""

    def get_cache_path(self) -> str:
        return str(cache_folder("numba") / self.get_suitable_cache_subpath(self._py_file))


class _Locators(caching.CompileResultCacheImpl):
    _locator_classes: Any = (*caching.CompileResultCacheImpl._locator_classes, _OurLocator)


class _CheckedFiles(caching.IndexDataCacheFile):
    """Cache files with a checksum appended, which unpickling ignores. Damaged machine code would crash."""

    def _load_index(self) -> Any:
        return super()._load_index() if _is_whole(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _is_whole(self._data_path(name)) else None

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[BytesIO]:
        yield (buffer := BytesIO())
        with suppress(OSError), replacing(Path(filepath)) as scratch:
            scratch.write_bytes(buffer.getvalue() + _checksum(buffer.getvalue()))


class _Cache(caching.FunctionCache):
    _impl_class = _Locators

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, stamp)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)


def _is_whole(path: str) -> bool:
    with suppress(OSError):
        content = Path(path).read_bytes()
        return content[-4:] == _checksum(content[:-4])
    return False
