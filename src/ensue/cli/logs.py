"""A worker's log output: text for people, or a JSON object on each line."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from ensue.cli.text import lines

_COLOURS = {"WARNING": "\x1b[33m", "ERROR": "\x1b[31m", "CRITICAL": "\x1b[31m", "DEBUG": "\x1b[2m"}


@contextmanager
def configured_afterwards(level: int | None, *, as_json: bool) -> Iterator[None]:
    """Around importing the app, whose own `basicConfig` needs a root logger with no handlers."""
    warned, early = logging.getLogger("py.warnings"), logging.lastResort or logging.StreamHandler()
    if as_json:
        logging.captureWarnings(True)
        early.setFormatter(_Json())
        warned.addHandler(early)
        warned.propagate = False
    try:
        yield
    finally:
        if as_json:
            warned.removeHandler(early)
            warned.propagate = True
        configure(level, as_json=as_json)


def configure(level: int | None, *, as_json: bool = False) -> None:
    """Handlers that the app has set up are kept, and their formats too unless JSON is wanted."""
    logging.captureWarnings(True)
    root = logging.root
    if not root.handlers:
        root.addHandler(logging.StreamHandler())
    # However quiet the terminal is, a job's log gets its handler's INFO lines.
    root.setLevel(min(root.level, logging.INFO, level or logging.INFO))
    for handler in root.handlers:
        if (stream := getattr(handler, "stream", None)) in (sys.stdout, sys.stderr):
            coloured = stream.isatty() and not os.environ.get("NO_COLOR")
            handler.setFormatter(_Json() if as_json else _Text(handler.formatter, coloured))
            handler.setLevel(level or handler.level)


def _job_fields() -> dict[str, object]:
    from ensue.jobs.context import current_run

    if (run := current_run.get()) is None:
        return {}
    return {"job": run.handler.name, "job_id": run.id, "attempt": run.attempts + 1}


def _failure(record: logging.LogRecord) -> str:
    """The traceback of the attempt that this record reports as failed, if it does."""
    from ensue.jobs.context import current_run

    run = current_run.get() if record.name == "ensue" and not record.exc_info else None
    details = run.setback.details if run and run.setback else ""
    return details if '  File "' in details else ""


class _Text(logging.Formatter):
    def __init__(self, theirs: logging.Formatter | None, coloured: bool) -> None:
        super().__init__()
        self._theirs, self._coloured = theirs, coloured

    def format(self, record: logging.LogRecord) -> str:
        if self._theirs:
            return lines(f"{self._theirs.format(record)}\n{_failure(record)}", indent="  ")
        job = _job_fields() if record.name != "ensue" else {}  # ours name their job themselves
        source = f"{job['job']}#{job['job_id']}" if job else f"{record.name}[{record.process}]"
        time, level = self.formatTime(record, "%Y-%m-%d %H:%M:%S"), f"{record.levelname:<7}"
        message = f"{super().format(record)}\n{_failure(record)}"
        text = lines(f"{time} {level} {source}: {message}", indent="  ")
        colour = self._coloured and _COLOURS.get(record.levelname)
        return text.replace(level, f"{colour}{level}\x1b[0m", 1) if colour else text


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage(),
            **_job_fields(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        elif failure := _failure(record):
            entry["traceback"] = failure
        if record.stack_info:
            entry["stack"] = record.stack_info
        if tracing := sys.modules.get("opentelemetry.trace"):
            span = tracing.get_current_span().get_span_context()
            if span.is_valid:
                entry |= {"trace_id": f"{span.trace_id:032x}", "span_id": f"{span.span_id:016x}"}
        return json.dumps(entry)  # ASCII, so controls are escaped
