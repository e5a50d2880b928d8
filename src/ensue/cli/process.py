"""Setting up a process of `ensue worker`: its app and its log output."""

import logging
import sys
from typing import TYPE_CHECKING

from ensue.cli.target import Target
from ensue.cli.text import lines

if TYPE_CHECKING:
    from ensue.jobs.core import Core

_FORMAT = logging.Formatter("%(asctime)s %(levelname)s %(name)s[%(process)d]: %(message)s")


class _Harmless(logging.Formatter):
    def __init__(self, inner: logging.Formatter) -> None:
        super().__init__()
        self._inner = inner

    def format(self, record: logging.LogRecord) -> str:
        return lines(self._inner.format(record), indent="  ")


def load(target: Target, log_level: int | None) -> "Core":
    try:
        return target.app()._core
    finally:
        configure_logging(log_level)


def configure_logging(level: int | None) -> None:
    """Handlers and formats that the app has set up are kept."""
    root = logging.root
    if not root.handlers:
        root.addHandler(logging.StreamHandler())
    # However quiet the terminal is, a job's log gets its handler's INFO lines.
    root.setLevel(min(root.level, logging.INFO, level or logging.INFO))
    for handler in root.handlers:
        if getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
            handler.setFormatter(_Harmless(handler.formatter or _FORMAT))
            handler.setLevel(level or handler.level)
