"""Working through a long sequence in threads, with only a few items in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from rnnlm_jax.core.machine import free_memory, usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def threads_for(bytes_each: int, memory: int | None = None) -> int:
    """One for each core, or as many as fit into `memory`, which by default is a quarter of what is free."""
    return max(min(usable_cores(), (memory or free_memory() // 4) // bytes_each), 1)


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """As `Executor.map`, which would take all the items at once."""
    pending = deque[Future[Result]]()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)
