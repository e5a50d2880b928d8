"""`ensue map` and `ensue trace`."""

import shlex
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import output
from ensue.cli.options import Id, Json, open_app, own_app, read_id
from ensue.errors import ConfigurationError, InvalidState

if TYPE_CHECKING:
    from ensue.events.trace import TraceNode

_BY_SUFFIX = {".md": "markdown", ".mmd": "mermaid", ".mermaid": "mermaid", ".json": "json"}
_DEEPEST_INDENT = 20


def flow_map(
    context: typer.Context,
    event: Annotated[
        str | None, typer.Argument(metavar="[EVENT]", help="Only what this leads to.")
    ] = None,
    style: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="FORMAT",
            help="table, markdown, mermaid or json. By default FILE's suffix decides, else table.",
        ),
    ] = None,
    write: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Write it to this file.")
    ] = None,
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail if this file's map is stale.")
    ] = None,
    json: Json = False,
) -> None:
    """Show what each event leads to, from the app's handlers. It needs no database."""
    from ensue.flow.formats import FORMATS

    if write and check:
        raise ConfigurationError("Give either --output or --check, not both.")
    chosen = _format(style, json, write or check)
    with output.prints_diverted(True):
        text = FORMATS[chosen](own_app(context).flow_map(event))
    if check:
        app = ["--app", context.obj] if context.obj else []
        refresh = ["ensue", *app, "map", *filter(None, [event]), "--format", chosen]
        _check(check, text, shlex.join([*refresh, "--output", str(check)]))
    elif write:
        try:
            write.write_text(text, encoding="utf-8", newline="\n")
        except OSError as error:
            raise ConfigurationError(f"Cannot write {write}: {error.strerror}.") from None
    else:
        typer.echo(text, nl=False)


def _format(style: str | None, json: bool, file: Path | None) -> str:
    from ensue.flow.formats import FORMATS

    if style is None:
        return "json" if json else _BY_SUFFIX.get(file.suffix.lower() if file else "", "table")
    given = style.strip().lower()
    if json and given != "json":
        raise ConfigurationError("Give either --json or --format, not both.")
    if (chosen := _BY_SUFFIX.get(f".{given}", given)) not in FORMATS:
        raise ConfigurationError(f"{style!r} is no format. Use one of: {', '.join(FORMATS)}.")
    return chosen


def _check(file: Path, text: str, refresh: str) -> None:
    try:
        with suppress(UnicodeError):
            if file.read_text("utf-8-sig").rstrip() == text.rstrip():
                output.say(f"{file} is up to date.")
                return
    except OSError as error:
        problem = f"Cannot read {file}: {error.strerror}. Write it with: {refresh}"
        raise ConfigurationError(problem) from None
    raise InvalidState(f"{file} is stale. Refresh it with: {refresh}")


def trace(
    context: typer.Context,
    event_id: Id,
    limit: Annotated[int, typer.Option(min=1, help="At most this many jobs and events.")] = 1000,
    json: Json = False,
) -> None:
    """Show the tree of all that one event caused."""
    found = open_app(context).events.trace(read_id(event_id, "event"), limit=limit)
    if json:
        output.as_json(found)
        return
    began = found.nodes[0].created_at
    output.table(
        ("Tree", "Id", "State", "Attempts", "Made", "Waited", "Took", "Error"),
        [_row(node, began) for node in found.nodes],
    )
    if found.truncated:
        output.say(f"There are more than these {limit:,}: raise --limit, or trace a later event.")


def _row(node: "TraceNode", began: datetime | None) -> tuple[object, ...]:
    indent = "  " * min(node.depth, _DEEPEST_INDENT)
    depth = f"[{node.depth}] " * (node.depth > _DEEPEST_INDENT)
    return (
        f"{indent}{depth}{node.name or '?'}",
        f"{node.kind} {node.id}",
        node.state,
        node.attempts,
        _span(began, node.created_at, "+") if node.depth else began,
        _span(node.created_at, node.started_at),
        _span(node.started_at, node.finished_at),
        node.error,
    )


def _span(start: datetime | None, end: datetime | None, sign: str = "") -> str:
    if not (start and end):
        return ""
    seconds = max((end - start).total_seconds(), 0)
    return f"{sign}{seconds * 1000:.1f} ms" if seconds < 1 else f"{sign}{seconds:,.1f} s"
