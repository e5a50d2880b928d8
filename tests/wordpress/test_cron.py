"""Action Scheduler's cron dialect, and saying it in Ensue's."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest

from ensue.errors import ConfigurationError
from ensue.schedules.rules import rule_of
from ensue.times import instant, stamp
from ensue.wordpress.cron import Cron

START = datetime(2030, 1, 1, 10, 20, 30, tzinfo=UTC)  # a Tuesday


def runs(cron, count):
    moment = START
    return [moment := cron.first_from(moment + timedelta(minutes=1)) for _ in range(count)]


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("@weekly", "30-01-06 30-01-13"),
        ("0 0 */10 * *", "30-01-10 30-01-20"),
        ("0 0 1 */3 *", "30-03-01 30-06-01"),
        ("0 0 29/2 * *", "30-01-29 30-01-31"),
        ("0 0 13 * FRI", "30-09-13 30-12-13"),
        ("0 0 L * *", "30-01-31 30-02-28"),
        ("0 0 1W JUN,SEP *", "30-06-03 30-09-02"),
        ("0 0 LW 3,8 *", "30-03-29 30-08-30"),
        ("0 0 ? * 5L", "30-01-25 30-02-22"),
        ("0 0 * * 1#2", "30-01-14 30-02-11"),
        ("0 0 * * SAT-SUN", "30-01-05 30-01-06"),
        ("0 0 * * 7-1", "30-01-06 30-01-07"),
        ("0 0 * * 0-0/2", "30-01-06 30-01-13"),
        ("0 0 1 1 * */4", "32-01-01 36-01-01"),
    ],
)
def test_the_dialect(expression, days):
    assert " ".join(f"{run:%y-%m-%d}" for run in runs(Cron(expression), 2)) == days


def test_the_first_run_may_be_in_the_minute_that_has_begun():
    assert Cron("20 * * * *").first_from(START) == START.replace(second=0)


@pytest.mark.parametrize(
    ("expression", "classic"),
    [
        ("*/5  9-17 ? * mon-fri", "*/5 9-17 * * 1-5"),
        ("0 0 */10 */3 *", "0 0 10,20,30 3,6,9,12 *"),
        ("0 0 1-7 * MON", "0 0 * * 1#1"),
        ("0 0 L * * *", "0 0 L * *"),
    ],
)
def test_translations(expression, classic):
    assert Cron(expression).classic() == classic


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("* * * *", "five fields"),
        ("@midnight", "five fields"),
        ("0 0 1 * ?", "cannot be read"),
        ("*/0 * * * *", "cannot be read"),
        ("\N{ARABIC-INDIC DIGIT ONE} * * * *", "cannot be read"),
        ("0 0 30 2 *", "no run"),
        ("0 22-2 * * *", "no run"),
        ("0 0 * * TUE-SUN/2", "no run"),
        ("0 0 1 1 * 2020", "no run"),
        ("0 0 1 1 * 2040", "certain years"),
        ("0 0 15W * *", "nearest weekday"),
        ("0 0 13 * 5", "both a day of the month and a weekday"),
    ],
)
def test_refusals(expression, reason):
    with pytest.raises(ConfigurationError, match=reason):
        runs(cron := Cron(expression), 1)
        cron.classic()


def test_a_translation_has_the_same_runs_and_junk_raises_nothing_else():
    rng, compared = random.Random(1), 0
    terms = "0 1 5 7 12 31 60 */2 */7 0/3 2/5 1-7 8-14 5-0 1-20/3 L ? 5L 7L 1#2 6#5 9W SUN FEB"
    junk = ["", "-", "/", "*/", "#", "0W", "99W", "9999", "1-9999/9999", "²", "\0"]

    def field():
        some = junk if rng.random() < 0.03 else terms.split()
        return ",".join(rng.choices(some, k=rng.choice([1, 1, 2]))) if rng.random() < 0.5 else "*"

    for _ in range(700):
        expression = " ".join(field() for _ in range(5))
        with suppress(ConfigurationError):
            cron = Cron(expression)
            rule, expected = rule_of(cron.classic(), None, None), runs(cron, 4)
            ticks = islice(rule.ticks_after(stamp(START, "")), 4)
            assert [*map(instant, ticks)] == expected, expression
            compared += 1
    assert compared > 100
