"""Printing for people and for scripts. Everything passes through here, and so stays text."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from datetime import datetime

import typer

from ensue.cli.text import line, lines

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


def reserved(for_json: bool) -> AbstractContextManager[object]:
    """Keeps what the app's code prints out of the JSON that follows."""
    return redirect_stdout(sys.stderr if for_json else sys.stdout)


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
        cells = [_shorten(line(_describe(value))) for value in row]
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


def more(last_id: int) -> None:
    say(f"There are more: add --before {last_id}, or raise --limit.")


def moment(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S %Z}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _describe(value: object) -> str:
    if isinstance(value, datetime):
        return moment(value)
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(_plain(value), ensure_ascii=False)


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 3]}..."


def _plain(value: object) -> object:
    from msgspec import to_builtins

    from ensue.app import LARGEST_PAYLOAD
    from ensue.codec import encode_result

    def as_stored(model: object) -> object:
        return json.loads(encode_result(model, LARGEST_PAYLOAD) or "null")

    return to_builtins(value, str_keys=True, enc_hook=as_stored)
