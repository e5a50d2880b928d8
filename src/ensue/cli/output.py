"""Printing for people and for scripts. Everything passes through here, and so stays text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING

import typer

from ensue.cli.text import line, lines

if TYPE_CHECKING:
    from msgspec import Struct

_LONGEST_CELL = 80
_UNWRAPPED = 10_000
_COLOURS = {"succeeded": "green", "dead": "red", "running": "cyan", "cancelled": "dim"}


def say(text: object) -> None:
    typer.echo(line(text))


def entry(text: object) -> None:
    """Text that may run to several lines."""
    typer.echo(lines(text, indent="    "))


def complain(error: object) -> None:
    typer.echo(f"Error: {line(error)}", err=True)


def as_json(value: object) -> None:
    typer.echo(json.dumps(_plain(value), indent=2))  # ASCII, so controls are escaped


def result(value: object, sentence: str, *, json: bool) -> None:
    """What a command has done: a value for scripts, or a sentence for people."""
    if json:
        as_json(value)
    else:
        say(sentence)


def listing(
    records: Sequence[object],
    headings: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    empty: str,
    json: bool,
    more: str | None = None,
) -> None:
    """The records for scripts, or their rows for people. `more` is the option for the next page."""
    if json:
        as_json(records)
    elif records:
        table(headings, rows)
        if more:
            say(f"There are more: add {more}, or raise --limit.")
    else:
        say(empty)


def prints_diverted(divert: bool) -> AbstractContextManager[object]:
    """Sends what the app's code prints to standard error, so that ours can be parsed."""
    return redirect_stdout(sys.stderr if divert else sys.stdout)


def values_of(record: "Struct", *, without: str = "") -> dict[str, object]:
    return {name: getattr(record, name) for name in record.__struct_fields__ if name != without}


def fields(values: Mapping[str, object]) -> None:
    width = max(map(len, values))
    for name, value in values.items():
        if value is not None:
            say(f"{name:<{width}}  {_describe(value)}")


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    grid = Table(box=None, pad_edge=False)
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        cells = [_cell(value) for value in row]
        colours = [
            _COLOURS.get(cell, "") if heading == "State" else ""
            for heading, cell in zip(headings, cells, strict=True)
        ]
        grid.add_row(*map(Text, cells, colours))
    console = Console()
    if not console.is_terminal:
        console.width = _UNWRAPPED
    with console.capture() as drawn:
        console.print(grid)
    typer.echo("\n".join(map(str.rstrip, drawn.get().splitlines())))


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _describe(value: object, most: int | None = None) -> str:
    """It may stop once it has `most` characters."""
    if isinstance(value, datetime):
        return moment(value)
    if value is None or isinstance(value, str):
        return value or ""
    return "".join(islice(json.JSONEncoder(ensure_ascii=False).iterencode(_plain(value)), most))


def _cell(value: object) -> str:
    text = line(_describe(value, _LONGEST_CELL + 1)[: _LONGEST_CELL + 1])
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}..."


def _plain(value: object) -> object:
    from msgspec import to_builtins

    from ensue.app import LARGEST_PAYLOAD
    from ensue.codec import encode_result

    def as_stored(model: object) -> object:
        return json.loads(encode_result(model, LARGEST_PAYLOAD) or "null")

    return to_builtins(value, str_keys=True, enc_hook=as_stored)
