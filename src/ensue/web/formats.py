"""How the dashboard spells numbers and times."""

from datetime import datetime

from ensue.web.census import Figure

_SPANS = ((86_400 * 2, 86_400, "d"), (3600, 3600, "h"), (60, 60, "min"), (1, 1, "s"))


def span(seconds: float) -> str:
    for least, length, unit in _SPANS:
        if seconds >= least:
            return f"{_rounded(seconds / length)} {unit}"
    return f"{_rounded(seconds * 1000)} ms" if seconds >= 0.0001 or not seconds else "<0.1 ms"


def distance(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    for least, length, unit in _SPANS:
        if abs(seconds) >= least:
            amount = f"{int(abs(seconds) / length)} {unit}"
            return f"in {amount}" if seconds > 0 else f"{amount} ago"
    return "now"


def brief(number: float) -> str:
    """As in 950, 9,500, 95k and 9.5M."""
    for least, size, unit in ((999_500, 1e6, "M"), (10_000, 1e3, "k")):
        if number >= least:
            return f"{_rounded(number / size)}{unit}"
    return _rounded(number)


def figure(counted: Figure | None) -> str:
    if counted is None or counted == (0, "at least"):
        return "…"
    approximate = counted.accuracy == "recent" and counted.number > 0
    return "~" * approximate + brief(counted.number) + "+" * (counted.accuracy == "at least")


def _rounded(number: float) -> str:
    return f"{number:,.{int(number < 10)}f}".removesuffix(".0")
