"""Action Scheduler's cron dialect. It is in UTC, both day fields must match, */n means divisible
by n, and a sixth field is the year.
"""

import calendar
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import groupby

from ensue.errors import ConfigurationError

_ALIASES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_RANGES = (range(60), range(24), range(1, 32), range(1, 13), range(7), range(1970, 2200))
_DAY, _MONTH, _WEEKDAY = 2, 3, 4
_NAMES = {
    _MONTH: ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"),
    _WEEKDAY: ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"),
}
_SPECIAL = {_DAY: re.compile(r"LW?|[0-9]{1,2}W"), _WEEKDAY: re.compile(r"[0-7](?:L|#[1-5])")}
_TERM = re.compile(r"(?:\*|(\d{1,4})(?:-(\d{1,4}))?)(?:/([1-9]\d{0,3}))?", re.ASCII)

Term = int | str
"""A value, or a form such as L, 15W or 1#2."""


class Cron:
    def __init__(self, expression: str) -> None:
        text = expression.upper().strip()
        self.parts = _ALIASES.get(text, text).split()
        self._quoted = f"the cron expression {expression!r:.80}"
        if len(self.parts) not in (5, 6):
            raise ConfigurationError(f"{self._quoted} needs five fields, or six with the year")
        self._fields = [
            {value for term in part.split(",") for value in self._values(term, place)}
            for place, part in enumerate([*self.parts, "*"][:6])
        ]

    def first_from(self, start: datetime) -> datetime:
        """As in PHP, the seconds of `start` are dropped."""
        start = start.astimezone(UTC).replace(second=0, microsecond=0)
        minutes, hours, days, months, weekdays, years = self._fields
        times = sorted(time(int(h), int(m), tzinfo=UTC) for h in hours for m in minutes)
        for day in _days(start.date(), sorted(map(int, years)), sorted(map(int, months))):
            if any(_is_weekday(day, t) for t in weekdays) and any(_is_day(day, t) for t in days):
                for moment in (datetime.combine(day, each) for each in times):
                    if moment >= start:
                        return moment
        raise ConfigurationError(f"{self._quoted} has no run after {start:%Y-%m-%d}")

    @property
    def trips_php(self) -> bool:
        """Whether Action Scheduler would throw, or go wrong, in working out later runs."""
        terms = self._fields[_DAY] | self._fields[_WEEKDAY]
        return any(re.fullmatch(r"LW|(29|3\d)W|[06]#\d", str(term)) for term in terms)

    def classic(self) -> str:
        """The expression that gives the same runs in Ensue."""
        minutes, hours, days, months, weekdays, years = self._fields
        every_day, every_weekday = days >= {*_RANGES[_DAY]}, weekdays >= {*_RANGES[_WEEKDAY]}
        problem = None
        if len(years) < len(_RANGES[-1]):
            problem = "is limited to certain years"
        elif any(re.fullmatch(r"\d+W", str(term)) for term in days):
            problem = "asks for the nearest weekday"
        elif not (every_day or every_weekday):
            # Classic cron would take either. Whole weeks can be said another way.
            weeks = [n for n in range(1, 6) if days >= _week(n)]
            if days != set().union(*map(_week, weeks)) or not weekdays <= {*range(7)}:
                problem = "needs both a day of the month and a weekday to match"
            days, weekdays = {*_RANGES[_DAY]}, {f"{day}#{n}" for day in weekdays for n in weeks}
        if problem:
            raise ConfigurationError(f"{self._quoted} {problem}, which Ensue's cron cannot say")
        return " ".join(map(_spelled, (minutes, hours, days, months, weekdays), _RANGES))

    def _values(self, term: str, place: int) -> Iterator[Term]:
        for number, name in enumerate(_NAMES.get(place, ()), _RANGES[place][0]):
            term = term.replace(name, str(number))
        if place in _SPECIAL and _SPECIAL[place].fullmatch(term):
            yield term.replace("7", "0", 1) if place == _WEEKDAY else term
            return
        if not (found := _TERM.fullmatch("*" if (term, place) == ("?", _DAY) else term)):
            raise ConfigurationError(f"{self._quoted} has {term!r:.20}, which cannot be read")
        low, high, step = (None if each is None else int(each) for each in found.groups())
        possible = _RANGES[place]
        if place == _WEEKDAY:
            if low == 7 and high is not None:
                low = 0
            elif high == 0 and not step:  # with one, PHP does not take it for the week's end
                high = 7
            possible = range(1, 8) if 7 in (low, high, step) else possible
        if low is None or (low == 0 and high is None and step):
            values = [each for each in possible if each % (step or 1) == 0]
        else:
            last = high if high is not None else possible[-1] if step else low
            values = [each for each in range(low, last + 1, step or 1) if each in possible]
        yield from (each % 7 if place == _WEEKDAY else each for each in values)


@lru_cache(maxsize=1024)
def translated(expression: str) -> str:
    cron = Cron(expression)
    classic = cron.classic()
    cron.first_from(datetime.now(UTC))  # it may have no run
    return classic


def _days(start: date, years: list[int], months: list[int]) -> Iterator[date]:
    for year, month in ((y, m) for y in years for m in months if (y, m) >= start.timetuple()[:2]):
        yield from (
            date(year, month, day + 1) for day in range(calendar.monthrange(year, month)[1])
        )


def _is_day(day: date, term: Term) -> bool:
    if isinstance(term, int):
        return day.day == term
    last = calendar.monthrange(day.year, day.month)[1]
    if term == "L":
        return day.day == last
    target = last if term == "LW" else int(term[:-1])
    nearby = (target + shift for shift in (0, -1, 1, -2, 2) if 0 < target <= last)
    workdays = (n for n in nearby if 0 < n <= last and day.replace(day=n).weekday() < 5)
    return day.day == next(workdays, None)


def _is_weekday(day: date, term: Term) -> bool:
    if day.isoweekday() % 7 != int(str(term)[0]):
        return False
    if isinstance(term, int):
        return True
    return (
        (day + timedelta(7)).month != day.month
        if term[1] == "L"
        else day.day in _week(int(term[2]))
    )


def _week(nth: int) -> set[Term]:
    return {*range(7 * nth - 6, min(7 * nth, 31) + 1)}


def _spelled(terms: set[Term], possible: range) -> str:
    numbers = sorted(term for term in terms if isinstance(term, int))
    if numbers == [*possible]:
        return "*"
    # A star in a day field would change how classic cron joins the two.
    for step in range(2, len(possible)) if len(possible) in (60, 24) else ():
        if numbers == [*possible[::step]] and len(numbers) > 2:
            return f"*/{step}"
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda e: e[1] - e[0]))
    spans = [f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs]
    return ",".join([*spans, *sorted(term for term in terms if isinstance(term, str))])
