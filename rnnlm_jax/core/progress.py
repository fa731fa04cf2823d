"""Progress and time left, for long work."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm import tqdm

log = logging.getLogger(__name__)

Item = TypeVar("Item")

# Shorter work shows nothing.
_BAR_SECONDS, _LOG_SECONDS = 2.0, 30.0


class ProgressBar:
    """A bar on a terminal, and otherwise a line in the log now and then. `total` may be in any unit."""

    def __init__(self, name: str, total: float, done: float = 0) -> None:
        self._name, self._total = name, total
        self._done = self._done_before = done
        self._began = self._logged = time.monotonic()
        self._bar = tqdm(
            desc=f"  {name}",
            total=total,
            initial=done,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left",
            smoothing=0,
            delay=_BAR_SECONDS,
            leave=False,
            dynamic_ncols=True,
            disable=not (log.isEnabledFor(logging.INFO) and sys.stderr.isatty()),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def advance(self, amount: float = 1) -> None:
        amount = min(amount, self._total - self._done)
        self._done += amount
        self._bar.update(amount)
        now = time.monotonic()
        if self._bar.disable and amount and now - self._logged >= _LOG_SECONDS:
            self._logged = now
            left = (now - self._began) * (self._total - self._done) / (self._done - self._done_before)
            log.info(f"  {self._name}: {self._done / self._total:.0%}, {tqdm.format_interval(left)} left")


def with_progress(name: str, items: Iterable[Item], total: int, done: int = 0) -> Iterator[Item]:
    """The `items`, which are those of `total` that are not `done` yet."""
    with ProgressBar(name, total, done) as progress:
        for item in items:
            yield item
            progress.advance()
