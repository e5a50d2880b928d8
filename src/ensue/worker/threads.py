"""A worker's helper threads. They are daemons, since an executor's would be waited for at exit."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Event, Thread
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def alongside(name: str, work: Callable[[Event], object]) -> Iterator[None]:
    """Runs `work(stop)` for the length of the block, and then sets `stop`."""
    stop = Event()
    thread = Thread(target=work, args=(stop,), name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=2)  # it may be waiting for a server that is away


def start(name: str, work: Callable[[], T]) -> tuple[Thread, Future[T]]:
    ending: Future[T] = Future()

    def run() -> None:
        try:
            ending.set_result(work())
        except BaseException as error:
            ending.set_exception(error)

    thread = Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread, ending
