"""Printing the figures: all of them, the worst gaps, and a summary for each interface."""

from statistics import median
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table

SIZES = {"100 B": 100, "100 KB": 100_000}
SMALL, LARGE = SIZES
WORST = 10


class Cell(NamedTuple):
    operation: str
    interface: str
    database: str
    size: str


def print_report(figures, interfaces):
    """Takes milliseconds by cell."""
    operations, _, databases, _ = map(dict.fromkeys, zip(*figures, strict=True))
    columns = [(interface, size) for interface in interfaces for size in SIZES]
    for database in databases:
        rows = [
            [name, *(figures.get(Cell(name, way, database, size), "") for way, size in columns)]
            for name in operations
        ]
        _table(f"Median ms on {database}", ["Operation", *map(", ".join, columns)], rows)
    where = [field.title() for field in Cell._fields]
    _table("Slowest", [*where, "ms"], [[*cell, figures[cell]] for cell in _worst(figures)])
    for title, base in [
        (f"{LARGE} against {SMALL}", lambda cell: cell.size == LARGE and cell._replace(size=SMALL)),
        ("Async against the library", lambda c: c.interface == "async" and _in_library(c)),
    ]:
        ratios = {c: ms / figures[base(c)] for c, ms in figures.items() if base(c) in figures}
        rows = [[*c, figures[c], figures[base(c)], f"{ratios[c]:.1f}x"] for c in _worst(ratios)]
        _table(title, [*where, "ms", "Against", "Ratio"], rows)
    headings = ["Interface", "Database", "Size", "Operations", "Median ms", "Slowest ms", "Slowest"]
    groups = [
        (way, database, size) for way in interfaces for database in databases for size in SIZES
    ]
    _table("Summary", headings, [_summary(figures, group) for group in groups])


def _in_library(cell):
    return cell._replace(interface="library")


def _worst(scores):
    """Each operation's worst cell alone, or one cause would fill the list."""
    worst = {}
    for cell in sorted(scores, key=scores.get, reverse=True):
        worst.setdefault(cell.operation, cell)
    return list(worst.values())[:WORST]


def _summary(figures, group):
    times = {cell.operation: ms for cell, ms in figures.items() if cell[1:] == group}
    slowest = max(times, key=times.get)
    return [*group, len(times), median(times.values()), times[slowest], slowest]


def _table(title, headings, rows):
    if not rows:
        return
    table = Table(*headings, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(_shown, row))
    Console(width=200, markup=False, highlight=False).print(title, table)


def _shown(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.{2 if value < 1 else 1 if value < 100 else 0}f}"
