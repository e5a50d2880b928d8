"""Cron expressions, intervals and time zones, with no database."""

from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import pytest

import ensue
from ensue.schedules.rules import MOST_COUNTED, rule_of
from ensue.times import instant, stamp


def at(*fields):
    return stamp(datetime(*fields, tzinfo=UTC), "")


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        (" @Daily ", "0 0 * * *"),
        ("0  8 * jan,feb\tmon-fri\n", "0 8 * JAN,FEB MON-FRI"),
        ("0, 30 8 1 , 15 * *", "0,30 8 1,15 * *"),
        ("0 8 * * fri-sun", "0 8 * * FRI-7"),
    ],
)
def test_an_expression_works_as_people_type_it(typed, clean):
    assert rule_of(typed, None, None).cron == clean


@pytest.mark.parametrize(
    "bad",
    [
        "",
        "* * * *",
        "* * * * * *",
        "@reboot",
        "61 * * * *",
        "*/0 * * * *",
        "*/90 * * * *",
        "0 */36 * * *",
        "0 0 30 feb *",
        "a b c d e",
    ],
)
def test_a_bad_expression_is_refused_and_quoted(bad):
    with pytest.raises(ensue.ConfigurationError) as refusal:
        ensue.App().task(cron=bad, name="t")(lambda: None)
    assert repr(bad) in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cron": "0 0 */31 2 mon#2"}, "never fire"),
        ({"cron": "@daily", "every": 5}, "either cron= or every="),
        ({"missed": "all"}, "either cron= or every="),
        ({"every": 0}, "more than zero"),
        ({"every": 1e-9}, "at least"),
        ({"every": "5m"}, "seconds or a timedelta"),
        ({"every": 5, "timezone": "Europe/Paris"}, "elapsed time"),
        ({"every": 5, "missed": "some"}, "'some'"),
        ({"every": 5, "overlap": "no"}, "True or False"),
        ({"every": 5, "start": datetime.now(UTC).replace(tzinfo=None)}, "time zone"),
        ({"cron": "@daily", "timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"cron": "@daily", "timezone": "Europe"}, "no time zone"),
    ],
)
def test_bad_options_are_refused(options, problem):
    with pytest.raises(ensue.ConfigurationError, match=problem):
        ensue.App().task(name="t", **options)(lambda: None)


def test_a_scheduled_task_cannot_need_arguments():
    with pytest.raises(ensue.ConfigurationError, match="no arguments"):
        ensue.App().task(name="t", every=5)(lambda needed: None)


@pytest.mark.parametrize("zone", [" america/new york", ZoneInfo("America/New_York")])
def test_time_zones_as_people_give_them(zone):
    assert rule_of("@daily", None, zone).timezone == "America/New_York"


@pytest.mark.pitfall("dst")
@pytest.mark.parametrize(
    "zone", ["Europe/Paris", "America/Santiago", "America/Havana", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize("cron", ["30 2 * * *", "0 0 * * *", "30 23 * * *", "15 1 * * *"])
def test_a_daily_time_comes_once_on_each_day_of_a_year(zone, cron):
    rule, ticks = rule_of(cron, None, zone), [at(2040, 1, 1)]
    for _ in range(366):
        ticks.append(rule.after(ticks[-1]))
    days = [instant(tick).astimezone(ZoneInfo(zone)).date() for tick in ticks[1:]]
    assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}


@pytest.mark.pitfall("dst")
@pytest.mark.parametrize("day", [(2040, 3, 24), (2040, 10, 27)])
def test_a_frequent_one_keeps_its_pace_when_clocks_change(day):
    ticks = islice(rule_of("*/30 * * * *", None, "Europe/Paris").ticks_after(at(*day)), 100)
    assert {later - earlier for earlier, later in pairwise(ticks)} == {1800 * 10**6}


@pytest.mark.pitfall("dst")
def test_from_inside_the_repeated_hour_no_tick_lies_behind():
    rule = rule_of("30 2 * * *", None, "Europe/Paris")
    assert rule.after(at(2040, 10, 28, 1, 10)) == at(2040, 10, 29, 1, 30)


def test_a_long_outage_is_not_walked_through():
    passed = rule_of("* * * * *", None, None).passed(at(2000, 1, 1), at(2040, 1, 1, 0, 5, 30))
    assert passed == (MOST_COUNTED, at(2040, 1, 1, 0, 5), at(2040, 1, 1, 0, 6))


@pytest.mark.pitfall("dst")
@pytest.mark.parametrize("now", [(0, 40), (1, 10), (1, 40), (5, 0)])
def test_a_long_outage_that_ends_in_the_repeated_hour_owes_the_first_of_the_two(now):
    rule = rule_of("30 2 * * *", None, "Europe/Paris")
    assert rule.first(at(2030, 1, 1), at(2040, 10, 28, *now)) == at(2040, 10, 28, 0, 30)
