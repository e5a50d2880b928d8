"""Times and durations as people type them. What could mean two things is refused."""

import math
import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Literal

from ensue.errors import ConfigurationError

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
_UNITS = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for spelling in spellings.split()
}
_TERM = re.compile(r"(?<!\d)(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)\s*")


def duration(given: str | float) -> float:
    text = str(given).strip().lower()
    text += "s" * bool(re.fullmatch(r"[\d.]+", text))
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise ConfigurationError(f"{given!r} is not a duration. Write 90, 90s, 5m, 2h or 1h30m.")
    if math.isinf(total := sum(float(number) * _UNITS[unit] for number, unit in terms)):
        raise ConfigurationError(f"{given!r:.40} is too long a duration. Write a shorter one.")
    return total


def moment(given: str, role: Role, here: tzinfo | None = None) -> datetime:
    """As an end, a bare date includes its whole day. In a filter, a bare duration means ago.
    A time with no zone is `here`, by default this host's.
    """
    text = " ".join(given.lower().split())
    try:
        return _relative(text, role) or _absolute(text, role, here)
    except (ValueError, OverflowError, OSError) as error:
        problem = error if isinstance(error, _Unclear) else "is not a time"
        raise ConfigurationError(f"{given!r} {problem}. {_FORMS}") from None


class _Unclear(ValueError):
    pass


def _relative(text: str, role: Role) -> datetime | None:
    if text == "now":
        return datetime.now(UTC)
    ahead = text.startswith("in ")
    span = text.removeprefix("in ") if ahead else text.removesuffix(" ago")
    if span[-1:].isalpha() and (span != text or role != "at"):  # 2027 is no number of seconds
        with suppress(ConfigurationError):
            return datetime.now(UTC) + timedelta(seconds=duration(span)) * (1 if ahead else -1)
    return None


def _absolute(text: str, role: Role, here: tzinfo | None) -> datetime:
    if not (parts := _PARTS.fullmatch(text)):
        raise ValueError
    day, zone = _day(parts["day"], here), parts["zone"]
    if not parts["clock"]:
        edge = datetime.max if role == "until" else datetime.min  # noqa: DTZ901
        return datetime.combine(day, edge.time(), here).astimezone(here)
    naive = datetime.combine(day, _parse(parts["clock"].replace(" ", ""), _CLOCKS).time())
    if zone in ("z", "utc", "gmt"):
        return naive.replace(tzinfo=UTC)
    if zone and zone[0] in "+-":
        return datetime.fromisoformat(naive.isoformat() + zone)
    readings = {naive.replace(fold=fold, tzinfo=here).astimezone(here) for fold in (0, 1)}
    if zone:
        readings = {each for each in readings if str(each.tzname()).lower() == zone}
    if not readings:
        ours = here or "/".join(dict.fromkeys(time.tzname))
        raise _Unclear(f"names a zone that is not in force here ({ours}). Give its offset: +01:00")
    if len(readings) > 1:
        raise _Unclear("is ambiguous, as the clocks change then. Add its offset: +01:00")
    return readings.pop()


def _day(text: str, here: tzinfo | None) -> date:
    if text in _NEARBY:
        return datetime.now(here).date() + timedelta(days=_NEARBY[text])
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[-/.,]", " ", text).split()
    if len(words) == 3 and all(map(str.isdigit, words)) and len(words[0]) < 4:
        raise _Unclear("is ambiguous. Put the year first, or name the month")
    return _parse(" ".join(words), _DAYS).date()


def _parse(text: str, formats: tuple[str, ...]) -> datetime:
    for each in formats:
        with suppress(ValueError):
            return datetime.strptime(text, each)  # noqa: DTZ007
    raise ValueError
