"""Events that come early, late, twice or together, and timeouts."""

import gc

import pytest

from ensue import Event, Saga, handles, starts
from ensue.sagas import recording
from ensue.sagas.ledger import Ledger
from support import wait_until
from support.watching import sql


def test_a_finished_saga_keeps_its_state_and_history(w):
    started = w.begin(do=("a",), timeout=900)
    running = w.drain()
    assert (running.status, running.compensations) == ("running", ["Undo"])
    assert list(running.timeouts) == ["Expired"]
    w.tell(then="finish", say="goodbye")
    saga = w.drain()
    assert (saga.status, saga.state.seen, saga.state.key) == ("finished", 2, "A")
    assert (saga.compensations, saga.timeouts, w.unfinished_jobs) == ([], {}, [])
    assert w.done == ["a", "goodbye"]
    assert w.kinds == ["started", "timeout", "sent", "handled", "sent", "finished"]
    assert w.app.sagas.history("Flow", "A")[0].event_id == started


def test_a_second_start_is_ignored_during_its_life_and_after(w):
    w.begin(do=("a",))
    w.begin(do=("b",))
    w.tell(then="finish")
    w.begin(do=("c",))
    w.tell(do=("d",))
    assert (w.drain().state.seen, w.done) == (2, ["a"])
    assert [message for kind, message in w.history if kind == "ignored"] == [
        "Begun came again",
        "Begun came after the end",
        "Told came after the end",
    ]


class Opened(Event):
    id: int


class Paid(Event):
    id: int


class Noted(Event):
    id: int


def test_which_repeats_are_taken(app, t):
    @app.saga(key="id")
    class Tally(Saga):
        seen: tuple[str, ...] = ()

        @starts
        @handles
        def opened(self, event: Opened):
            self.seen += ("opened",)

        @handles(once=True)
        def paid(self, event: Paid):
            self.seen += ("paid",)

        @handles
        def noted(self, event: Noted):
            self.seen += ("noted",)

    app.publish_many([cls(id=1) for cls in (Opened, Opened, Paid, Paid, Noted, Noted)])
    app.publish(Opened(id=2))
    for _ in range(2):
        app.publish(Noted(id=2), idempotency_key="note")
    t.drain()
    assert app.sagas.get(Tally, 1).state.seen == ("opened", "opened", "paid", "noted", "noted")
    assert app.sagas.get(Tally, 2).state.seen == ("opened", "noted")


@pytest.mark.pitfall("saga-race")
def test_racing_workers_make_one_instance_and_lose_no_update(w):
    app, keys = w.app, [str(n) for n in range(10)]
    with app.worker(concurrency=4), app.worker(concurrency=4):
        for _ in range(5):
            app.publish_many([e for k in keys for e in (w.Told(id=k), w.Begun(id=k, do=(k,)))])
        wait_until(lambda: app.jobs.count(state="succeeded") == 110)
    assert [saga.state.seen for saga in app.sagas.list()] == [6] * 10
    assert sorted(w.done) == keys


@pytest.mark.pitfall("saga-early")
def test_early_events_wait_for_the_start(w):
    w.tell(do=("b",))
    w.tell(do=("c",))
    assert (w.drain().status, w.done, w.unfinished_jobs) == ("waiting", [], [])
    w.begin(do=("a",))
    saga = w.drain(concurrency=1)
    assert (saga.status, saga.state.seen, w.done) == ("running", 3, ["a", "b", "c"])
    assert w.kinds[:5] == ["parked", "parked", "started", "handled", "handled"]


@pytest.mark.pitfall("saga-early")
def test_an_early_event_that_is_not_kept_expires_visibly(w, engine, monkeypatch):
    monkeypatch.setattr(recording, "MOST_PARKED", 2)
    crowded_out, deleted, _ = (w.tell(do=(what,)) for what in "abc")
    w.drain()
    sql(engine, "DELETE FROM ensue_events WHERE id = :id", id=deleted)
    w.begin()
    w.drain()
    history = w.app.sagas.history("Flow", "A")
    assert [each.event_id for each in history if each.kind == "expired"] == [crowded_out, deleted]
    assert w.done == ["c"]


def test_an_early_abort_withdraws_the_commands_of_the_start(w):
    w.tell(then="abort", say="sorry")
    w.begin(do=("a",))
    assert w.drain().status == "aborted"
    assert sorted(w.done) == ["sorry", "undo a"]
    assert ("cancelled", "Do") in w.history


def test_a_timeout_holds_up_no_step_and_fires_when_due(w):
    w.begin(do=("a",), timeout=900)
    w.drain()
    w.t.advance(600)
    w.tell(do=("b",))
    assert (w.drain().status, w.done) == ("running", ["a", "b"])
    w.t.advance(301)
    assert (w.drain().status, w.saga.reason) == ("aborted", "too slow")
    assert w.t.events(w.Expired) == []


def test_a_timeout_gives_way_to_an_event_that_came_while_no_worker_ran(w):
    w.begin(do=("a",), timeout=900)
    w.drain()
    w.tell(then="finish")
    w.t.advance(1000)
    assert (w.drain().status, w.unfinished_jobs) == ("finished", [])


def test_a_timeout_that_gave_way_still_fires(w):
    w.begin(timeout=900)
    w.drain()
    w.tell()
    w.t.advance(1000)
    assert (w.drain().status, w.saga.state.seen) == ("aborted", 2)


@pytest.mark.pitfall("saga-timer")
@pytest.mark.parametrize("order", [{"then": "cancel timeout"}, {"timeout": 5000}], ids=str)
def test_a_timeout_that_is_cancelled_or_reset_as_it_falls_due_does_nothing(w, order):
    w.begin(timeout=900)
    (stale,) = w.drain().timeouts.values()
    w.tell(**order)
    w.t.advance(1000)
    w.t.drain()
    assert w.saga.status == "running"

    # As if its job had been out of reach of the cancellation.
    for job in w.t.jobs("Flow", state="cancelled"):
        w.app.jobs.retry(job.id)
    w.t.drain()
    assert (w.saga.status, w.app.jobs.get(stale).state) == ("running", "succeeded")
    assert not w.t.jobs(state="cancelled")
    w.t.advance(6000)
    assert w.drain().status == ("aborted" if "timeout" in order else "running")


def test_steps_leave_nothing_for_the_cycle_collector(w):
    """It took a tenth of a busy worker's time."""
    gc.collect()
    gc.disable()
    try:
        w.begin(do=("a",), timeout=60)
        assert w.drain().status == "running"
        assert not [each for each in gc.get_objects() if type(each) is Ledger]
    finally:
        gc.enable()
