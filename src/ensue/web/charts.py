"""The overview's charts, as bars from 0 to 1."""

import math
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from ensue.jobs import tallies
from ensue.jobs.tallies import STEP, Tally
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, instant
from ensue.web.formats import brief, span
from ensue.wording import counted

BARS = 60
RANGES = {"10m": STEP, "1h": 6 * STEP, "6h": 36 * STEP, "24h": 144 * STEP}
"""For each range that can be chosen, the time that one bar covers."""


class Bar(NamedTuple):
    time: datetime
    height: float
    label: str


class Chart(NamedTuple):
    title: str
    tone: str
    headline: str
    caption: str
    top: str
    bars: list[Bar]


def charts(tx: Transaction, now: int, width: int) -> list[Chart]:
    first = now - now % width - (BARS - 1) * width
    found = tallies.series(tx, first, width)
    steps = {start: found.get(start, Tally()) for start in range(first, now + 1, width)}
    total = Tally(*(sum(getattr(t, f) for t in steps.values()) for f in Tally.__struct_fields__))
    longest = max(each.longest for each in steps.values())

    def bars(
        measure: Callable[[Tally], float],
        spell: Callable[[float], str],
        label: Callable[[Tally], str],
    ) -> tuple[str, list[Bar]]:
        top = _round_up(max(map(measure, steps.values())))
        return spell(top), [Bar(instant(at), measure(t) / top, label(t)) for at, t in steps.items()]

    def each_bar(number: float) -> str:
        return f"{brief(number)} per {span(width / MICROSECONDS)}"

    def in_words(milliseconds: float) -> str:
        return span(milliseconds / 1000)

    share = f"{total.failed / total.attempts:.1%} of attempts" if total.attempts else "attempts"
    return [
        Chart(
            *("Throughput", "accent", brief(total.succeeded), "jobs succeeded"),
            *bars(lambda t: t.succeeded, each_bar, lambda t: counted(t.succeeded, "job")),
        ),
        Chart(
            *("Failures", "bad", brief(total.failed), share),
            *bars(lambda t: t.failed, each_bar, lambda t: counted(t.failed, "failure")),
        ),
        Chart(
            *("Waiting time", "warn", in_words(total.mean_wait)),
            f"on average; longest {in_words(longest)}",
            *bars(lambda t: t.mean_wait, in_words, lambda t: in_words(t.mean_wait)),
        ),
    ]


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(max(value, 1)))
    return next(step * power for step in (1, 2, 3, 4, 5, 6, 8, 10) if step * power >= value)
