"""When a schedule ticks. Instants are as stored: microseconds since 1970."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import tzinfo
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from ensue.errors import ConfigurationError
from ensue.storage.schema import KEY_LENGTH
from ensue.times import MICROSECONDS, Duration, instant, microseconds, seconds, stamp

MOST_COUNTED = 1000
"""A cron expression's missed ticks can only be counted one by one."""

_SHORTEST = 0.001
_CLOCK_CHANGE = 3 * 3600 * MICROSECONDS
_CYCLES = {"minute": 60, "hour": 24, "day": 31, "month": 12, "weekday": 7}
_ALIASES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}


class EndOfCalendar(ConfigurationError):
    """No tick is left before the year 10000."""


class Passed(NamedTuple):
    ticks: int
    latest: int
    following: int


class Rule(Struct, frozen=True):
    """Either `cron` in a time zone, or a `spacing`."""

    cron: str | None
    timezone: str
    spacing: int | None

    def after(self, moment: int) -> int:
        """The next tick. An interval counts from `moment`."""
        return next(self.ticks_after(moment))

    def ticks_after(self, moment: int) -> Iterator[int]:
        while self.spacing:
            moment += self.spacing
            yield moment
        for tick in self._matches(moment):
            if tick > moment:  # around a change of clocks, a match can repeat or lie behind
                moment = tick
                yield tick

    def passed(self, due: int, now: int) -> Passed:
        """The ticks from `due`, which is one, up to `now`."""
        if self.spacing:
            latest = now - (now - due) % self.spacing
            return Passed((latest - due) // self.spacing + 1, latest, latest + self.spacing)
        latest = due
        for count, tick in zip(range(1, MOST_COUNTED), self.ticks_after(due), strict=False):
            if tick > now:
                return Passed(count, latest, tick)
            latest = tick
        backwards = self._matches(now + MICROSECONDS, reverse=True)
        near = next(tick for tick in backwards if tick <= now)
        # Backwards, a repeated hour gives other ticks than forwards, so the end is walked again.
        recent = takewhile(lambda tick: tick <= now, self.ticks_after(near - _CLOCK_CHANGE))
        return Passed(MOST_COUNTED, max(recent, default=near), self.after(now))

    def first(self, start: int | None, now: int) -> int:
        """Of the ticks between a past `start` and now, only the latest is owed."""
        if start is None:
            return self.after(now)
        due = self.first_from(start, 1)
        return due if due > now else self.passed(due, now).latest

    def first_from(self, start: int, moment: int) -> int:
        """The first tick that is before neither. An interval counts from `start`."""
        moment = max(moment, start)
        return moment + (start - moment) % self.spacing if self.spacing else self.after(moment - 1)

    def _matches(self, moment: int, *, reverse: bool = False) -> Iterator[int]:
        zone, problem = _zone(self.timezone), "can never fire. Check its day and month"
        try:
            for match in CronSim(self.cron or "", instant(moment).astimezone(zone), reverse):
                yield stamp(match, "A tick")
        except CronSimError as error:
            problem = f"cannot work: {str(error).lower()}. Correct that field"
        except OverflowError:
            raise EndOfCalendar(
                f"The cron expression {self.cron!r} has no tick before the year 10000. "
                "Start it earlier."
            ) from None
        raise ConfigurationError(f"The cron expression {self.cron!r} {problem}.")


def rule_of(cron: object, every: Duration | None, timezone: str | tzinfo | None) -> Rule:
    """Checks what a user gave."""
    if (cron is None) == (every is None):
        raise ConfigurationError("A schedule takes either cron= or every=.")
    zone = _zone("UTC" if timezone is None else str(timezone).strip()).key
    if every is None:
        return _cron_rule(cron if isinstance(cron, str) else repr(cron), zone)
    if zone != "UTC":
        raise ConfigurationError("every= is elapsed time, and takes no timezone=. Use cron=.")
    if (length := seconds(every, "every=", positive=True)) < _SHORTEST:
        raise ConfigurationError(f"every= must be at least {_SHORTEST} s, not {every!r}.")
    return Rule(None, zone, microseconds(length))


@lru_cache(maxsize=4096)
def _cron_rule(given: str, zone: str) -> Rule:
    text = re.sub(" ?, ?", ",", " ".join(given.upper().split()))
    fields = _ALIASES.get(text, text).split()
    if len(fields) != 5 or len(text) > KEY_LENGTH:
        raise ConfigurationError(
            f"The cron expression {given!r:.80} needs five fields (minute, hour, day, month and "
            f"weekday) in at most {KEY_LENGTH} characters, or one of {', '.join(_ALIASES).lower()}."
        )
    for field, (unit, cycle) in zip(fields, _CYCLES.items(), strict=True):
        if any(int(step) > cycle for step in re.findall(r"/(\d+)", field)):
            raise ConfigurationError(
                f"The cron expression {given!r} has a step that is too long: its {unit} field "
                f"starts again after {cycle}. Use every= for such an interval."
            )
    fields[4] = re.sub(r"(?<!SUN)-SUN", "-7", fields[4])  # as in FRI-SUN
    rule = Rule(" ".join(fields), zone, None)
    try:
        rule.after(0)
    except ConfigurationError as error:
        raise ConfigurationError(str(error).replace(repr(rule.cron), repr(given))) from None
    return rule


@lru_cache(maxsize=1024)
def _zone(name: str) -> ZoneInfo:
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name)
    for known in available_timezones():
        if known.lower() == name.lower().replace(" ", "_"):
            return ZoneInfo(known)
    raise ConfigurationError(f'There is no time zone {name!r:.60}. Name one like "Europe/Paris".')
