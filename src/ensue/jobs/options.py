"""The options of a handler and of a single job, and their checks."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any, TypedDict
from uuid import UUID

from ensue.errors import ConfigurationError
from ensue.jobs.controls import By, Concurrency, Rate
from ensue.jobs.retry import Retry
from ensue.storage.joined import Tx
from ensue.storage.schema import NAME_LENGTH
from ensue.times import Duration

PRIORITY_LIMIT = 1_000_000_000

Key = str | int | UUID


class Filing(TypedDict, total=False):
    """Where a job goes. A handler sets the defaults, and `using` overrides them."""

    queue: str
    priority: int
    group: str | None


class StepOptions(Filing, total=False):
    """All that the jobs of an aggregate or a saga take."""

    retry: Retry
    timeout: Duration | None


class HandlerOptions(StepOptions, total=False):
    name: str
    aliases: Sequence[str]
    transactional: bool
    concurrency: int | Concurrency | None
    rate: Rate | None
    serial_by: By | None


class JobOptions(Filing, total=False):
    delay: Duration | None
    at: datetime | None
    unique: Key | bool | None
    serial: Key | None
    debounce: Key | None
    meta: Mapping[str, Any] | None
    tx: "Tx | None"


def refuse_unknown(given: Mapping[str, object], known: Any, owner: str) -> None:
    """`known` is the TypedDict that the options should fit."""
    for option in given.keys() - known.__optional_keys__:
        options = sorted(known.__optional_keys__)
        hint = get_close_matches(option, options, n=1) or options
        raise ConfigurationError(f"{owner} has no option {option}=. Try: {', '.join(hint)}.")


def check_label(label: object, what: str, length: int = NAME_LENGTH) -> str:
    if isinstance(label, str) and label.strip() and len(label) <= length and label.isprintable():
        return label
    raise ConfigurationError(
        f"{what} must be text of 1 to {length} printable characters, not {label!r:.60}."
    )


def check_priority(priority: object) -> int:
    if isinstance(priority, int) and abs(priority) <= PRIORITY_LIMIT:
        return int(priority)
    raise ConfigurationError(
        f"priority must be a whole number within ±{PRIORITY_LIMIT:,}, not {priority!r}."
    )


def check_filing(options: Filing) -> tuple[str, int, str | None]:
    group = options.get("group")
    return (
        check_label(options.get("queue", "default"), "queue").strip(),
        check_priority(options.get("priority", 0)),
        None if group in (None, "") else check_label(group, "group").strip(),
    )
