"""Phrases that the command line, the doctor and the dashboard share."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from difflib import get_close_matches


def counted(number: int, noun: str) -> str:
    """As in "1 job" and "1,200 jobs"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def elapsed(seconds: float) -> str:
    """As in 1:05:00."""
    return str(timedelta(seconds=max(round(seconds), 0)))


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + " and more" * (len(names) > most)


def suggestions(given: str, known: Collection[str]) -> str:
    """For a name that was not found: those like it, or else some of those that exist."""
    return ", ".join(get_close_matches(given, known) or sorted(known)[:10]) or "none"
