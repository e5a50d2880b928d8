"""What people type gives a value or a ConfigurationError, and never another exception."""

import math
from contextlib import suppress
from datetime import UTC, timedelta, timezone
from itertools import islice
from zoneinfo import ZoneInfo

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from sqlalchemy import URL

from ensue import ConfigurationError
from ensue.schedules.rules import rule_of
from ensue.spoken import duration, moment
from ensue.storage import urls
from ensue.storage.pool import Pool
from ensue.times import instant, stamp
from ensue.web.pages.schedules import _explained
from ensue.wordpress.cron import Cron
from ensue.worker import memory
from support.inputs import damaged, effort, like

ZONES = ("UTC", "Europe/London", "America/St_Johns", "Australia/Lord_Howe")
roles = st.sampled_from(["since", "until", "at"])
instants = st.integers(0, 4 * 10**15)


@effort(1)
@given(like("90", "1.5h", "1h30m", "2 weeks 1 day", "250ms"))
@example("9" * 400)
@example("9" * 200_000 + "!")
def test_any_duration(text):
    with suppress(ConfigurationError):
        assert 0 <= duration(text) < math.inf


@given(st.lists(st.integers(0, 999), min_size=4, max_size=4), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_terms(numbers, gap):
    days, hours, minutes, seconds = numbers
    text = gap.join(map(str, (days, "d", hours, "Hours", minutes, "min", seconds, "s")))
    assert duration(text) == timedelta(days, seconds, minutes=minutes, hours=hours).total_seconds()


@effort(2)
@given(
    like(
        *("2027-03-01", "2027-03-28 01:30", "1st Mar 2027 at 2pm UTC", "March 1, 2027 2:30 pm bst"),
        *("0001-01-01T00:00:00+14:00", "9999-12-31 23:59:59.999999-12", "9999-12-31", "0001-01-01"),
        *("yesterday 9am", "now", "2h ago", "in 400000 weeks"),
    ),
    roles,
    st.sampled_from([None, *map(ZoneInfo, ZONES)]),
)
def test_any_time_that_is_accepted_fits_a_column(text, role, here):
    with suppress(ConfigurationError):
        assert abs(stamp(moment(text, role, here), "it")) < 2**63


@given(instants, st.integers(-12 * 60, 14 * 60), st.sampled_from("T "), roles)
def test_a_time_in_iso_form_is_read_back(stored, offset, separator, role):
    written = instant(stored).astimezone(timezone(timedelta(minutes=offset)))
    assert moment(written.isoformat(separator), role) == written


@effort(1)
@given(like("512M", "1.5 GiB", "80%", "1024", ".5t") | st.integers())
def test_any_size(size):
    with suppress(ConfigurationError):
        assert memory.bound(size) > 0


@given(st.integers(1, 2**30))
def test_a_size_is_read_back_as_it_is_described(mebibytes):
    described = memory.describe(mebibytes * 2**20)
    assert memory.bound(described.replace(",", "")) == mebibytes * 2**20


def cron_field(low, high, *special):
    number = st.integers(low, high)
    span = st.tuples(number, number).map(lambda pair: "{}-{}".format(*sorted(pair)))
    stepped = st.builds("{}/{}".format, st.just("*") | span | number, st.integers(1, high))
    term = number.map(str) | span | stepped | st.sampled_from(["*", *special])
    return st.just("*") | st.lists(term, min_size=1, max_size=2).map(",".join)


crons = st.tuples(
    cron_field(0, 59),
    cron_field(0, 23),
    cron_field(1, 31, "L", "LW", "15W", "?", "1-7", "29-31"),
    cron_field(1, 12, "feb", "JAN-MAR"),
    cron_field(0, 7, "FRI-SUN", "sun", "5L", "1#2", "7#5"),
).map(" ".join)


@effort(2)
@given(damaged(crons | st.just("@daily")), st.sampled_from(ZONES), instants)
def test_any_cron_that_is_accepted_ticks_and_can_be_shown(text, zone, start):
    try:
        rule = rule_of(text, None, zone)
    except ConfigurationError:
        return
    first, second = islice(rule.ticks_after(start), 2)
    assert start < first < second
    assert rule_of(rule.cron, None, rule.timezone) == rule
    assert _explained(rule.cron)


@effort(0.4)
@given(like(*ZONES, "america/new york", "../UTC", "Europe"))
def test_any_time_zone(name):
    with suppress(ConfigurationError):
        assert ZoneInfo(rule_of("@daily", None, name).timezone)


@effort(2)
@given(crons | damaged(crons | crons.map("{} 2030-2040".format)), instants)
def test_a_wordpress_cron_has_the_same_runs_once_translated(text, start):
    start = instant(start).replace(second=0, microsecond=0)
    try:
        cron = Cron(text)
        first, classic = cron.first_from(start), cron.classic()
    except ConfigurationError:
        return
    assert instant(rule_of(classic, None, UTC).after(stamp(start, "it") - 1)) == first


@pytest.mark.filterwarnings("ignore:Query string argument")  # SQLAlchemy names a mistyped one
@effort(2)
@given(
    like(
        *("sqlite:///a.db", "sqlite:///~/a.db?timeout=5", "sqlite+aiosqlite:////data/a%20b.db"),
        *("postgres://ada:{}@[::1]:5432/shop?sslmode=require", "MariaDB://ada:{}@localhost/shop"),
    )
)
@example("sqlite:///~no-such-user/a.db")
@example("sqlite:///a%00.db")
@example("sqlite:///a\udc80.db")
@example("mysql://ada:\udc80@localhost/shop")
def test_any_database_url(text):
    """The engine is made, but nothing is opened."""
    try:
        Pool(urls.parse(text.replace("{}", "hunter2")), None).close()
    except ConfigurationError as error:
        assert "hunter2" not in str(error)


@given(st.sampled_from(["postgresql", "mysql"]), st.text(min_size=1), st.integers(1, 65535))
def test_a_database_url_is_read_back_and_described_without_its_password(scheme, password, port):
    written = URL.create(scheme, "ada", password, "localhost", port, "shop")
    read = urls.parse(written.render_as_string(hide_password=False))
    assert read.set(drivername=scheme) == written
    assert urls.describe(read) == f"{scheme}://ada@localhost:{port}/shop"
