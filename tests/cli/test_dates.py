"""Times as people type them."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from ensue import ConfigurationError
from ensue.spoken import moment


@pytest.fixture(autouse=True)
def in_paris():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    "text",
    [
        "2027-03-01T13:00:00Z",
        "2027-03-01T13:00:00.000000+00:00",
        "2027-03-01 08:00 -0500",
        " 2027/3/1  14:00 ",
        "2027-03-01 14:00:00 CET",
        "1 MAR 2027 2pm",
        "March 1st, 2027 at 1:00 PM utc",
    ],
)
def test_spellings_of_one_instant(text):
    assert moment(text, "at") == datetime(2027, 3, 1, 13, tzinfo=UTC)


def test_a_bare_date_is_its_whole_local_day():
    start = datetime(2027, 2, 28, 23, tzinfo=UTC)
    assert moment("2027-03-01", "since") == start
    assert moment("2027-03-01", "until") == start + timedelta(days=1, microseconds=-1)


@pytest.mark.parametrize(("text", "hours"), [("2h", -2), ("3 Days ago", -72), ("in 1 week", 168)])
def test_relative_times(text, hours):
    before = datetime.now(UTC)
    assert before <= moment(text, "since") - timedelta(hours=hours) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("01/02/2027", "ambiguous"),
        ("27-03-01", "ambiguous"),
        ("2027-10-31 02:30", "clocks change"),
        ("2027-03-28 02:30", "clocks change"),
        ("2027-03-01 14:00 IST", "zone"),
        *((text, "not a time") for text in ("", "2h", "2027", "2027-02-30", "in 99999999 weeks")),
    ],
)
def test_what_is_unclear_is_refused(text, why):
    with pytest.raises(ConfigurationError, match=why):
        moment(text, "at")
