"""The options that choose jobs, declared once for every command that takes them."""

import inspect
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensue.cli.options import Several, read_id, split, time_option
from ensue.errors import ConfigurationError

if TYPE_CHECKING:
    from ensue.jobs.filters import Filters

_STATES = "scheduled, blocked, ready, running, succeeded, dead or cancelled."


def _filters(
    state: Annotated[Several, typer.Option("--state", metavar="STATE", help=_STATES)] = None,
    name: Annotated[
        Several, typer.Option("--name", metavar="NAME", help="Of this handler.")
    ] = None,
    queue: Annotated[Several, typer.Option(metavar="NAME", help="In this queue.")] = None,
    group: Annotated[Several, typer.Option(metavar="NAME", help="In this group.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="In this batch.")] = None,
    since: Annotated[datetime | None, time_option("since", "Due then or later.")] = None,
    until: Annotated[datetime | None, time_option("until", "Due then or earlier.")] = None,
    search: Annotated[
        str | None, typer.Option(help="Text in the name, arguments or error.")
    ] = None,
) -> "Filters":
    if since and until and since > until:
        raise ConfigurationError("--since is later than --until, so nothing can match. Swap them.")
    given = {"state": state, "name": name, "queue": queue, "group": group}
    for option, values in {**given, "search": None if search is None else [search]}.items():
        # An empty shell variable must not come to mean every job.
        if not all(value.strip() for value in values or ()):
            raise ConfigurationError(f"--{option} is blank. To match everything, leave it out.")
    return {
        "state": split(state),
        "name": split(name),
        "queue": split(queue),
        "group": split(group),
        "batch_id": None if batch is None else read_id(batch, "batch"),
        "since": since,
        "until": until,
        "search": search,
    }


def with_filters(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer these options in place of the command's `filters` parameter."""
    options = inspect.signature(_filters).parameters
    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for each in (options.values() if own.name == "filters" else [own])
    ]

    def gather(**given: Any) -> None:
        filters = _filters(**{name: given.pop(name) for name in options})
        command(filters=filters, **given)

    gather.__name__, gather.__doc__ = command.__name__, command.__doc__
    gather.__annotations__ = {each.name: each.annotation for each in parameters}
    gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return gather
