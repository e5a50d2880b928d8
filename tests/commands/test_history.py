from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import text

from ensue import (
    Aggregate,
    Command,
    ConfigurationError,
    Event,
    InvalidPayload,
    NotFound,
    applies,
    decides,
)
from ensue.testing import isolated

COUNTER = """
    from ensue import Aggregate, App, Command, Event, applies, decides

    app, applied = App(), []

    class Count(Command):
        key: str = "k"
        times: int = 40

    class Counted(Event):
        by: int = 1

    @app.aggregate(key="key")
    class Counter(Aggregate):
        total: int = 0

        @decides
        def count(self, command: Count):
            return [Counted()] * command.times

        @applies
        def counted(self, event: Counted):
            applied.append(event)
            return self.replace(total=self.total + self.worth(event))

        def worth(self, event):
            return event.by
"""
UPCAST = """(Event, version=2):
        @classmethod
        def upcast(cls, data, version):
            return {"by": data["by"] * 3}
"""


def load(module, **options):
    """Its total, and how many events were applied to learn that."""
    module.applied.clear()
    return module.app.load(module.Counter, "k", **options).total, len(module.applied)


@pytest.fixture
def old(project):
    old = project.write(COUNTER)
    old.app.execute(old.Count())
    return old


def test_snapshots_shorten_a_load_and_replace_each_other(old, project, engine):
    old.app.send(old.Count())
    old.app.send(old.Count(times=2))
    old.app.drain()
    assert load(project.write(COUNTER)) == (82, 2)
    with engine.begin() as connection:
        assert connection.execute(text("UPDATE ensue_snapshots SET payload = '['")).rowcount == 1
    assert [load(old), load(old)] == [(82, 82), (82, 0)]


def test_a_past_version_is_replayed_from_a_nearby_snapshot(old):
    for _ in range(5):
        old.app.execute(old.Count(times=480))
    assert [load(old, version=v) for v in (530, 1970, 2440)] == [(530, 10), (1970, 10), (2440, 0)]


def test_commands_one_after_another_replay_nothing_and_still_leave_snapshots(old):
    old.applied.clear()
    for _ in range(34):
        old.app.execute(old.Count(times=1))
    assert len(old.applied) == 34
    assert load(old) == (74, 2)


@pytest.mark.pitfall("old-snapshot")
def test_a_snapshot_of_other_code_is_dropped(old, project):
    for before, after, total in [
        ("total: int = 0", "total: int = 0\n        seen: int = 0", 40),
        ("total: int = 0", "total: int = 5", 45),
        ("self.total + self", "self.total - self", -40),
        ("return event.by", "return event.by * 2", 80),
        ("(Aggregate)", "(Aggregate, version=2)", 40),
        ("(Event):\n", UPCAST, 120),
    ]:
        load(old)
        new = project.write(COUNTER.replace(before, after))
        assert [load(new), load(new)] == [(total, 40), (total, 0)]
        new.app.close()


def test_past_versions_across_pages(old):
    old.app.execute(old.Count(times=4000))
    versions = [0, 1, 2000, 2001, 4040]
    assert [load(old, version=version)[0] for version in versions] == versions
    with pytest.raises(NotFound, match="latest is 4040"):
        load(old, version=4041)
    with pytest.raises(ConfigurationError):
        load(old, version=-1)


def test_past_times(old, url):
    first, minute = old.app.events.list()[0].time, timedelta(minutes=1)
    with isolated(old.app, url) as t:
        t.advance(3600)
        old.app.execute(old.Count())
        assert [load(old, at=first + n * minute)[0] for n in (-1, 0, 1, 600)] == [0, 40, 40, 80]
        with pytest.raises(ConfigurationError):
            load(old, at=datetime(2027, 1, 1))  # noqa: DTZ001


def test_renamed_classes_keep_their_streams_and_jobs(old, project):
    old.app.send(old.Count(times=1))
    source = COUNTER.replace("Counted", "Tallied").replace("Counter", "Tally")
    source = source.replace("(Aggregate)", "(Aggregate, name='Counter')")
    new = project.write(source.replace("(Event)", "(Event, aliases=['Counted'])"))
    new.app.drain()
    assert new.app.load(new.Tally, "k").total == 41


def test_an_event_that_no_class_answers_to_is_not_passed_over(old, engine):
    with engine.begin() as connection:
        connection.execute(text("UPDATE ensue_events SET name = 'LongGone' WHERE version = 2"))
    with pytest.raises(InvalidPayload, match=r"LongGone.*aliases="):
        load(old, version=3)


def test_old_code_leaves_a_newer_stream_to_new_code(old, project):
    new = project.write(COUNTER.replace("(Event):\n", UPCAST))
    new.app.execute(new.Count(times=1))
    sent = old.app.send(old.Count())
    old.app.drain()
    job = old.app.jobs.get(sent.id)
    assert (job.state, job.attempts) == ("scheduled", 0)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "source",
    [
        COUNTER.replace(
            "return event.by", "return self.RATES['a']\n\n        RATES = {'a': RATE_}"
        ),
        COUNTER.replace("event):\n            return event.by", "event, by=RATE_): return by"),
        COUNTER.replace("[Counted()]", "[Recounted()]")
        + f"\n    class Recounted{UPCAST}".replace("Event, version=2", "Counted, version=RATE_"),
    ],
    ids=["constant", "default", "subclass"],
)
def test_a_snapshot_is_dropped_for_a_change_outside_the_methods_bodies(project, source):
    old = project.write(source.replace("RATE_", "1"))
    old.app.execute(old.Count())
    assert load(old) == (40, 0)
    assert load(project.write(source.replace("RATE_", "3"))) == (120, 40)


@pytest.mark.only("sqlite")
def test_a_state_in_memory_equals_its_replay_across_a_change_of_clocks(app):
    class Lend(Command):
        book: str = "b"

    class Lent(Event):
        at: datetime

    seen = []

    @app.aggregate(key="book")
    class Loan(Aggregate):
        due: datetime | None = None

        @decides
        def lend(self, command: Lend):
            seen.append(self.due)
            return Lent(at=datetime(2027, 3, 27, 12, tzinfo=ZoneInfo("Europe/Paris")))

        @applies
        def lent(self, event: Lent):
            return self.replace(due=event.at + timedelta(days=1))

    app.execute(Lend())
    app.execute(Lend())
    assert seen == [None, app.load(Loan, "b").due]
