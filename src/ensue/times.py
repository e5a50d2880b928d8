"""Durations and instants, as callers give them and as the database keeps them."""

from datetime import UTC, datetime, timedelta

from ensue.errors import ConfigurationError

Duration = float | timedelta

MICROSECONDS = 1_000_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST = datetime.max.replace(tzinfo=UTC)
_LONGEST = timedelta(days=365_000).total_seconds()


def seconds(duration: Duration, what: str, *, positive: bool = False) -> float:
    """A duration in seconds. `what` names it in the error."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ConfigurationError(f"{what} takes seconds or a timedelta, not {duration!r}.")
    if not 0 <= value <= _LONGEST or (positive and value == 0):
        least = "more than zero" if positive else "zero or more"
        raise ConfigurationError(f"{what} must be {least} and under 1,000 years, not {duration!r}.")
    return float(value)


def microseconds(duration: float) -> int:
    return round(duration * MICROSECONDS)


def stamp(moment: datetime, what: str) -> int:
    """An instant as stored: microseconds since 1970, in UTC."""
    if not isinstance(moment, datetime) or moment.utcoffset() is None:
        raise ConfigurationError(
            f"{what} takes a datetime with a time zone, not {moment!r}. "
            "A naive one is ambiguous: add tzinfo=, as in datetime.now(UTC)."
        )
    return min(moment - _EPOCH, _LAST - _EPOCH) // timedelta(microseconds=1)


def instant(stored: int) -> datetime:
    return _EPOCH + timedelta(microseconds=stored)
