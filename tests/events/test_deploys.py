"""Old and new code, and other services, on one database."""

import pytest
from sqlalchemy import text

from ensue import App, Event
from ensue.testing import isolated

anywhere = pytest.mark.only("sqlite")


class Joined(Event):
    name: str


class SignedUp(Event, aliases=["Joined"]):
    name: str


class JoinedV2(Event, name="Joined", version=2):
    first: str
    last: str

    @classmethod
    def upcast(cls, data, version):
        first, last = data["name"].split()
        return {"first": first, "last": last}


@pytest.fixture
def other(url):
    other = App(url)
    yield other
    other.close()


def watch(app, on, name="watch", **options):
    got = []
    app.subscriber(got.append, on=on, name=name, **options)
    return got


def test_a_publisher_and_a_router_need_not_know_the_subscribers(app, other, engine):
    got = watch(app, Joined)
    app.migrate()
    other.publish(Joined(name="Python"))
    with engine.begin() as connection:
        sql = "INSERT INTO ensue_events (name, payload) VALUES ('Joined', :payload)"
        connection.execute(text(sql), {"payload": '{"name": "SQL"}'})
    assert other.drain() == 0
    assert (other.status().unrouted_events, other.jobs.count(state="ready")) == (0, 2)
    app.drain()
    assert got == [Joined(name="Python"), Joined(name="SQL")]


@anywhere
def test_a_renamed_event_passes_between_old_and_new_code(app, other):
    old, new = watch(app, Joined, "old"), watch(other, SignedUp, "new")
    app.publish(Joined(name="a"))
    other.publish(SignedUp(name="b"))
    app.drain()
    other.drain()
    assert old == [Joined(name="a"), Joined(name="b")]
    assert new == [SignedUp(name="a"), SignedUp(name="b")]


def test_a_renamed_subscriber_gets_each_event_once(app, other):
    watch(app, Joined, "old")
    app.publish(Joined(name="before"))
    app.drain(queues="none")
    got = watch(other, Joined, "new", aliases=["old"], start="beginning")
    other.migrate()
    app.close()  # so old code starts again, and declares its subscription
    app.publish(Joined(name="after"))
    other.drain()
    assert sorted(event.name for event in got) == ["after", "before"]
    assert other.jobs.count() == 2


@anywhere
@pytest.mark.pitfall("bad-payload")
def test_an_old_version_is_upcast_or_else_kept_as_a_dead_letter(app, other):
    got = watch(other, JoinedV2)
    app.publish_many([Joined(name="a b"), Joined(name="single")])
    other.drain()
    assert got == [JoinedV2(first="a", last="b")]
    (dead,) = other.jobs.list(state="dead")
    assert (dead.payload, dead.attempts) == ('{"name":"single"}', 1)
    assert "upcast" in dead.error


@anywhere
def test_a_newer_version_waits_for_newer_code(app, other, url):
    old, new = watch(app, Joined), watch(other, JoinedV2)
    other.publish(JoinedV2(first="a", last="b"))
    app.drain()
    assert [(job.state, job.attempts) for job in app.jobs.list()] == [("scheduled", 0)]
    with isolated(other, url) as t:
        t.advance(60)
        t.drain()
    assert (old, new) == ([], [JoinedV2(first="a", last="b")])


@anywhere
def test_a_subclass_that_is_unknown_here_arrives_as_its_base(app, engine):
    got = watch(app, Joined)
    app.migrate()
    with engine.begin() as connection:
        sql = "INSERT INTO ensue_events (name, lineage, payload) VALUES ('Invited', 'Joined', :p)"
        connection.execute(text(sql), {"p": '{"name": "a", "by": "b"}'})
    app.drain()
    assert got == [Joined(name="a")]


def test_only_a_subscriber_that_asks_gets_past_events_and_in_order(app):
    past = [Joined(name=str(n)) for n in range(1100)]
    app.publish_many(past)
    app.drain()
    everything, recent = watch(app, Joined, "all", start="beginning"), watch(app, Joined, "recent")
    app.publish(Joined(name="new"))
    app.drain()
    assert (everything, recent) == ([*past, Joined(name="new")], [Joined(name="new")])
    app.close()
    assert app.drain() == 0
