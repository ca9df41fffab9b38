"""Calls an object's methods on many items, in several processes that each have a copy of the object."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol, TypeVar

_ITEMS_AT_ONCE = 8
_own_copy: object = None
_is_interrupted = False

Item = TypeVar("Item")
Result = TypeVar("Result")


class Run(Protocol):
    def __call__(self, method: Callable[[Any, Item], Result], items: Iterable[Item], /) -> Iterator[Result]:
        """The results, in the order of the items."""


@contextmanager
def shared_out(owner: object, processes: int) -> Iterator[Run]:
    if processes < 2:
        yield lambda method, items: map(partial(method, owner), items)
        return
    from concurrent.futures import ProcessPoolExecutor

    pool = ProcessPoolExecutor(processes, initializer=_start, initargs=(owner,))
    try:
        yield lambda method, items: pool.map(partial(_call, method), items, chunksize=_ITEMS_AT_ONCE)
    finally:
        pool.shutdown(cancel_futures=True)


def _start(owner: object) -> None:
    import signal
    import threading

    global _own_copy
    _own_copy = owner
    signal.signal(signal.SIGINT, _note_interrupt)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _note_interrupt(*_: object) -> None:
    """The parent reports it, once. A worker only gives up the items that it has been sent."""
    global _is_interrupted
    _is_interrupted = True


def _end_with_parent() -> None:
    """The pool's workers would wait for ever for a parent that was killed."""
    from multiprocessing import parent_process

    if parent := parent_process():
        parent.join()
        os._exit(1)


def _call(method: Callable[[Any, Item], Result], item: Item) -> Result:
    if _is_interrupted:
        raise KeyboardInterrupt
    return method(_own_copy, item)
