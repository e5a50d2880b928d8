"""Looking back: traces, streams, replay, and chains that never end."""

import asyncio
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from ensue import (
    Aggregate,
    App,
    Command,
    ConfigurationError,
    Event,
    InvalidState,
    NotFound,
    Permanent,
    Saga,
    decides,
    starts,
)
from ensue.doctor import CHECKS, diagnose


class Rang(Event):
    n: int = 0


class Echoed(Event):
    n: int = 0


class Echo(Command):
    n: int = 0


class Cave(Aggregate):
    @decides
    def echo(self, command: Echo) -> Echoed:
        return Echoed(n=command.n)


def shout(event: Rang) -> Echo:
    return Echo(n=event.n)


def outline(trace):
    return [(node.depth, node.name, node.state, node.attempts) for node in trace.nodes]


def test_a_trace_is_the_tree_of_what_one_event_caused(app):
    app.aggregate(key="n")(Cave)
    app.subscriber(shout)
    later = app.task(lambda: None, name="later")

    @app.subscriber
    def listen(event: Echoed):
        later.using(delay=3600).enqueue()
        raise Permanent("deaf")

    first, _ = app.publish_many([Rang(n=1), Rang(n=2)])
    assert outline(app.events.trace(first)) == [(0, "Rang", "unrouted", None)]
    app.drain()

    trace = asyncio.run(app.events.atrace(first))
    assert outline(trace) == [
        (0, "Rang", "routed", None),
        (1, "shout", "succeeded", 1),
        (2, "Cave.echo", "succeeded", 1),
        (3, "Echoed", "routed", None),
        (4, "listen", "dead", 1),
        (5, "JobDied", "routed", None),
        (5, "later", "scheduled", 0),
    ]
    assert [node.parent for node in trace.nodes] == [None, 0, 1, 2, 3, 4, 4]
    assert "deaf" in trace.nodes[4].error
    assert trace.nodes[1].started_at <= trace.nodes[1].finished_at
    for limit in (1, 2, 6, 7):
        cut = app.events.trace(first, limit=limit)
        assert (cut.nodes, cut.truncated) == (trace.nodes[:limit], limit < 7)

    app.jobs.delete(trace.nodes[1].id)
    assert outline(app.events.trace(first))[1:3] == [(1, "", "deleted", None), outline(trace)[2]]
    with pytest.raises(NotFound):
        app.events.trace(10**9)
    with pytest.raises(ConfigurationError, match="100,000"):
        app.events.trace(first, limit=0)


@pytest.mark.only("sqlite")
def test_a_long_chain_is_traced_without_recursion_and_past_events_are_replayed(project):
    module = project.write("""
        import ensue
        app = ensue.App(max_depth=1000)

        class Hop(ensue.Event):
            left: int

        @app.subscriber
        def hop(event: Hop):
            return Hop(left=event.left - 1) if event.left else None
    """)
    first = module.app.publish(module.Hop(left=549))
    module.app.drain()
    whole = json.loads(project.run("trace", first, "--json", "--limit", 2000).stdout)
    assert (whole["nodes"][-1]["depth"], whole["truncated"]) == (1099, False)
    lines = project.run("trace", first).stdout.splitlines()
    assert lines[2].split()[:5] == ["hop", "job", "1", "succeeded", "1"]
    assert (len(lines), "raise --limit" in lines[-1]) == (1002, True)

    assert project.run("subscriptions", "replay", "hop", input="n\n").returncode == 1
    assert project.run("subscriptions", "replay", "hop", "--after", 549, "-y").returncode == 0
    assert module.app.drain() == 1


def test_events_are_listed_by_stream(app):
    app.aggregate(key="n")(Cave)
    for n in (1, 2, 1):
        app.execute(Echo(n=n))
    assert [each.version for each in app.events.list(stream="Cave:1")] == [2, 1]
    assert [app.events.count(stream="Cave:2", type=cls) for cls in (Echoed, Rang)] == [1, 0]
    with pytest.raises(ConfigurationError, match="Shipment:A-1"):
        app.events.list(stream="1")


def test_past_events_are_replayed_in_order_to_one_subscriber(app):
    seen, others = [], []

    @app.subscriber(aliases=["old"])
    def note(event: Rang):
        seen.append(event.n)

    app.subscriber(others.append, on=Rang, name="other")
    ids = app.publish_many([Rang(n=n) for n in (1, 2)])
    app.drain()
    app.subscriptions.replay(note)
    app.publish(Rang(n=3))
    app.drain()
    assert (seen, len(others)) == ([1, 2, 1, 2, 3], 3)

    for options, again in [
        ({"after": 2}, [3]),
        ({"after": 10**30}, []),
        ({"since": app.events.get(ids[0]).time, "after": 1}, [2, 3]),
        ({"since": datetime.now(UTC) + timedelta(days=1)}, []),
    ]:
        seen.clear()
        app.subscriptions.replay(" old ", **options)
        app.drain()
        assert seen == again
    with pytest.raises(NotFound):
        app.subscriptions.replay("nobody")


def test_a_replay_carries_out_no_command_twice(app):
    app.aggregate(key="n")(Cave)
    app.subscriber(shout)
    app.publish(Rang())
    app.drain()
    app.subscriptions.replay(shout)
    app.drain()
    assert (app.jobs.count(name="shout"), app.events.count(type=Echoed)) == (2, 1)


def test_a_stuck_saga_is_reported_and_is_never_replayed_to(app, url):
    @app.saga(key="n")
    class Vigil(Saga):
        @starts
        def rang(self, event: Rang) -> None:
            raise Permanent("asleep")

    for saga in (Vigil, "Vigil"):
        with pytest.raises(ConfigurationError, match="Vigil is no subscriber"):
            app.subscriptions.replay(saga)
    app.publish(Rang(n=7))
    app.drain()
    with closing(App(url)) as stranger, pytest.raises(InvalidState, match="is a saga"):
        stranger.subscriptions.replay("Vigil")
    (finding,) = diagnose(app, skip=CHECKS.keys() - {"sagas"})
    assert finding.message == "Found 1 stuck saga, the oldest being Vigil:7."


def test_a_runaway_chain_stops_with_a_dead_letter_that_names_the_loop(url):
    with closing(App(url, max_depth=6)) as app:
        app.aggregate(key="n")(Cave)
        app.subscriber(shout)

        @app.subscriber(transactional=True)
        def answer(event: Echoed) -> Rang:
            return Rang()

        app.publish(Rang())
        app.drain()
        (letter,) = app.jobs.list(state="dead")
        assert "depth of 6: Rang → shout → Cave.echo → Echoed → answer → Rang." in letter.error
        assert (letter.attempts, app.events.count(type=Rang | Echoed)) == (1, 7)
