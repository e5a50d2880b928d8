"""What a suite is made of, and the table it ends in."""

from collections.abc import Callable
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table

NO_DATABASE = "none"


def figure(template, *, less_is_better=False):
    """Mark `method(contender, url, scale) -> float` with how its result is printed.

    The chart turns a ratio over if `less_is_better`.
    """

    def mark(method):
        method.template, method.less_is_better = template, less_is_better
        return method

    return mark


@dataclass(frozen=True)
class Measurement:
    """Equal measurements are taken once, however many rows use them."""

    method: Callable
    contender: type
    backend: str

    @property
    def title(self):
        return f"{self.method.__name__.replace('_', ' ')}: {self.contender.label}"

    def show(self, value):
        return self.method.template.format(value)

    def __str__(self):
        return f"{self.title} on {self.backend}"


@dataclass(frozen=True)
class AtLeast:
    bound: float
    sign = ">="

    def is_met(self, value):
        return value >= self.bound


@dataclass(frozen=True)
class AtMost:
    bound: float
    sign = "<="

    def is_met(self, value):
        return value <= self.bound


@dataclass(frozen=True)
class Row:
    """With a peer, the target is for the ratio of ours to theirs; without, for our figure."""

    ours: Measurement
    peer: Measurement | None = None
    target: AtLeast | AtMost | None = None


def print_table(rows, figures):
    headings = ("", "Database", "Figure", "Compared with", "Its figure", "Ratio", "Target", "")
    print_cells(headings, (_cells(row, figures) for row in rows))


def print_cells(headings, lines):
    table = Table(*headings, box=box.MARKDOWN)
    for cells in lines:
        table.add_row(*cells)
    Console(width=200, markup=False, highlight=False).print(table)


def _cells(row, figures):
    ours, peer, target = row.ours, row.peer, row.target
    value, show = figures[ours], ours.show
    yield from (ours.title, ours.backend, show(value))
    if peer:
        value, show = value / figures[peer], "{:.2f}x".format
        elsewhere = f" on {peer.backend}" if peer.backend != ours.backend else ""
        yield from (peer.contender.label + elsewhere, peer.show(figures[peer]), show(value))
    else:
        yield from ("", "", "")
    if target:
        yield f"{target.sign} {show(target.bound)}"
        yield "met" if target.is_met(value) else "MISSED"
