"""Times as people type them. With no zone they are local, and what could mean two is refused."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal

import typer

from ensue.cli.options import duration

Role = Literal["since", "until", "at"]

_FORMS = (
    "Write 2027-03-01, '2027-03-01 14:30', '1 Mar 2027 2pm UTC', yesterday, '2h ago' or 'in 2h'."
)
_NEARBY = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_CLOCKS = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I%p", "%I:%M%p", "%I:%M:%S%p")
_PARTS = re.compile(
    r"""(?P<day>.+?)
    (?: (?:,?\ (?:at\ )?|t) (?P<clock>\d\d?(?::[\d:.]+(?:\ ?[ap]m)?|\ ?[ap]m))
        \ ?(?P<zone>[+-]\d\d(?::?\d\d)?|[a-z]+)? )?""",
    re.VERBOSE,
)


def time_option(role: Role, help: str) -> Any:
    return typer.Option(parser=lambda given: moment(given, role), metavar="TIME", help=help)


def moment(given: str, role: Role) -> datetime:
    """As an end, a bare date includes its whole day. In a filter, a bare duration means ago."""
    text = " ".join(given.lower().split())
    try:
        return _relative(text, role) or _absolute(text, role)
    except (ValueError, OverflowError, OSError) as error:
        problem = error if isinstance(error, _Unclear) else "is not a time"
        raise typer.BadParameter(f"{given!r} {problem}. {_FORMS}") from None


class _Unclear(ValueError):
    pass


def _relative(text: str, role: Role) -> datetime | None:
    if text == "now":
        return datetime.now(UTC)
    ahead = text.startswith("in ")
    span = text.removeprefix("in ") if ahead else text.removesuffix(" ago")
    if span[-1:].isalpha() and (span != text or role != "at"):  # 2027 is no number of seconds
        with suppress(typer.BadParameter):
            return datetime.now(UTC) + timedelta(seconds=duration(span)) * (1 if ahead else -1)
    return None


def _absolute(text: str, role: Role) -> datetime:
    if not (parts := _PARTS.fullmatch(text)):
        raise ValueError
    day, zone = _day(parts["day"]), parts["zone"]
    if not parts["clock"]:
        edge = datetime.max if role == "until" else datetime.min  # noqa: DTZ901
        return datetime.combine(day, edge.time()).astimezone()
    naive = datetime.combine(day, _parse(parts["clock"].replace(" ", ""), _CLOCKS).time())
    if zone in ("z", "utc", "gmt"):
        return naive.replace(tzinfo=UTC)
    if zone and zone[0] in "+-":
        return datetime.fromisoformat(naive.isoformat() + zone)
    readings = {naive.replace(fold=fold).astimezone() for fold in (0, 1)}
    if zone:
        readings = {each for each in readings if str(each.tzname()).lower() == zone}
    if not readings:
        here = "/".join(dict.fromkeys(time.tzname))
        raise _Unclear(f"names a zone that is not in force here ({here}). Give its offset: +01:00")
    if len(readings) > 1:
        raise _Unclear("is ambiguous, as the clocks change then. Add its offset: +01:00")
    return readings.pop()


def _day(text: str) -> date:
    if text in _NEARBY:
        return datetime.now().astimezone().date() + timedelta(days=_NEARBY[text])
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.,]", " ", text).split()
    if len(words) == 3 and all(map(str.isdigit, words)) and len(words[0]) < 4:
        raise _Unclear("is ambiguous. Put the year first, or name the month")
    return _parse(" ".join(words), _DAYS).date()


def _parse(text: str, formats: tuple[str, ...]) -> datetime:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)  # noqa: DTZ007
    raise ValueError
