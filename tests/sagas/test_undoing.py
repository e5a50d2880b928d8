"""Aborting, compensating, getting stuck, and repairs."""

import pytest

from ensue import (
    Aggregate,
    AlreadyDone,
    Command,
    CommandFailed,
    Event,
    InvalidState,
    NotFound,
    Rejected,
    Retry,
    Saga,
    applies,
    decides,
    handles,
    starts,
)
from support import wait_until


def test_compensations_run_one_at_a_time_in_reverse(w):
    w.begin(do=("a", "b", "c"))
    w.drain()
    gate = w.hold("undo b")
    w.tell(then="abort")
    with w.app.worker(concurrency=4):
        assert w.entered["undo b"].wait(30)
        assert (w.saga.status, len(w.t.jobs("undo"))) == ("compensating", 2)
        gate.set()
        wait_until(lambda: w.saga.status == "aborted")
    assert w.done[3:] == ["undo c", "undo b", "undo a"]
    assert w.history[-1] == ("aborted", "Everything has been compensated")


def test_abort_cancels_unstarted_commands_but_sends_its_own(w):
    w.begin(do=("a",))
    w.tell(then="abort", say="sorry")
    w.drain(queues=["default"])
    assert w.drain().status == "aborted"
    assert sorted(w.done) == ["sorry", "undo a"]


@pytest.mark.pitfall("undo-unknown")
@pytest.mark.parametrize("fails", [False, True])
def test_a_step_that_times_out_is_waited_for_and_then_undone(w, fails):
    w.begin(do=("a",))
    w.drain()
    gate = w.hold("b")
    w.broken = {"b"} if fails else set()
    w.tell(do=("b",), timeout=900)
    with w.app.worker(concurrency=4):
        assert w.entered["b"].wait(30)
        w.app.jobs.retry(w.saga.timeouts["Expired"])  # makes it due
        wait_until(lambda: w.saga.status == "compensating")
        assert (w.saga.waiting_for, w.t.jobs("undo")) == ([w.t.jobs("do")[1].id], [])
        gate.set()
        wait_until(lambda: w.saga.status == "aborted")
    assert w.done == ["a", *["b"] * (not fails), "undo b", "undo a"]
    assert w.unfinished_jobs == []


def test_a_command_that_dies_aborts_its_saga_and_cannot_run_after_that(w):
    w.broken = {"b"}
    w.begin(do=("a", "b"), timeout=900)
    saga = w.exhaust_retries()
    assert (saga.status, w.done) == ("aborted", ["a", "undo b", "undo a"])
    assert "b is broken" in saga.reason

    w.broken.clear()
    w.app.jobs.retry_all()
    assert (w.drain().status, w.done[3:], w.unfinished_jobs) == ("aborted", [], [])
    assert w.kinds[-1] == "refused"


def test_cancelling_a_command_aborts_its_saga(w):
    w.begin(do=("a",))
    w.drain(queues=["default"])
    w.app.jobs.cancel(w.t.jobs("do")[0].id)
    assert (w.drain().status, w.done) == ("aborted", ["undo a"])


@pytest.fixture
def stuck_undoing(w):
    w.begin(do=("a", "b", "c"))
    w.drain()
    w.done.clear()
    w.broken = {"undo b"}
    w.tell(then="abort")
    saga = w.exhaust_retries()
    assert (saga.status, w.done) == ("stuck", ["undo c"])
    return w.app.jobs.get(saga.stuck_on)


@pytest.mark.pitfall("undo-fails")
def test_a_dead_compensation_is_stuck_until_resumed(w, stuck_undoing):
    assert (stuck_undoing.state, stuck_undoing.attempts) == ("dead", 2)
    assert w.app.sagas.list(status=" Stuck ") == [w.saga]
    assert w.app.sagas.resume(w.Flow, "A").status == "compensating"
    assert w.exhaust_retries().status == "stuck"
    w.broken.clear()
    w.app.sagas.resume(w.Flow, "A")
    assert (w.drain().status, w.saga.reason) == ("aborted", "told to")
    assert w.done == ["undo c", "undo b", "undo a"]


@pytest.mark.pitfall("undo-fails")
def test_giving_up_a_compensation_shows_until_it_is_made_good(w, stuck_undoing):
    w.app.sagas.abort(w.Flow, "A")
    saga = w.drain()
    assert (saga.status, saga.given_up, w.done) == ("aborted", ["Undo"], ["undo c", "undo a"])
    assert saga.reason == "told to. Not compensated: Undo"
    assert ("given up", "Undo") in w.history
    assert w.history[-1] == ("aborted", "Not compensated: Undo")

    w.broken.clear()
    w.app.jobs.retry(stuck_undoing.id)
    assert (w.drain().reason, w.saga.given_up, w.done[-1]) == ("told to", [], "undo b")


@pytest.fixture
def stuck_stepping(w):
    w.broken = {"step bad", "slow"}
    w.begin(do=("a",))
    w.tell(then="bad", do=("b",))
    w.tell(do=("c",))
    saga = w.drain()
    assert (saga.status, saga.state.seen, w.done) == ("stuck", 1, ["a"])


def test_a_dead_step_holds_later_ones_until_resumed(w, stuck_stepping):
    w.broken.clear()
    assert w.app.sagas.resume("Flow", "A").status == "running"
    assert (w.drain().state.seen, sorted(w.done)) == (3, ["a", "b", "c"])


def test_a_saga_with_a_dead_step_can_be_aborted(w, stuck_stepping):
    assert w.app.sagas.abort("Flow", "A", "enough").status == "compensating"
    assert (w.drain().status, w.saga.reason, w.done) == ("aborted", "enough", ["a", "undo a"])
    assert w.unfinished_jobs == []


def test_a_dead_command_frees_the_steps_behind_a_dead_step(w):
    w.broken = {"step bad", "a"}
    w.begin(do=("a",))
    w.tell(then="bad")
    w.tell()
    assert w.exhaust_retries().status == "aborted"
    assert [job.name for job in w.unfinished_jobs] == ["do"]


@pytest.mark.parametrize("dies", [False, True])
def test_a_step_that_an_abort_overtakes_changes_nothing(w, dies):
    w.begin(do=("a",))
    w.drain()
    gate = w.hold("step slow")
    w.broken = {"step slow"} if dies else set()
    w.tell(then="slow", do=("b",))
    with w.app.worker(concurrency=4):
        assert w.entered["step slow"].wait(30)
        w.app.sagas.abort("Flow", "A")
        wait_until(lambda: w.saga.status == "aborted")
        gate.set()
        wait_until(lambda: w.kinds[-1] == ("failed" if dies else "ignored"))
    assert (w.drain().status, w.saga.state.seen, w.done) == ("aborted", 1, ["a", "undo a"])


def test_repairs_that_make_no_sense_are_refused(w):
    w.begin(then="finish")
    w.drain()
    for repair in (w.app.sagas.abort, w.app.sagas.resume):
        with pytest.raises(InvalidState, match="Flow:A is finished"):
            repair(w.Flow, "A")
        with pytest.raises(NotFound, match="Flow:B"):
            repair(w.Flow, "B")


class Asked(Event):
    id: str
    seats: int = 1


class Take(Command):
    id: str
    seats: int


class Release(Command):
    id: str


class Taken(Event):
    id: str


class Released(Event):
    id: str


def test_a_saga_may_handle_the_failure_of_its_command(app, t):
    @app.saga(key="id")
    class Patient(Saga):
        failures: tuple[tuple[str, int, str], ...] = ()

        @starts
        def asked(self, event: Asked):
            return Take(id=self.key, seats=2)

        @handles
        def failed(self, event: CommandFailed):
            self.failures += ((event.command, event.job_id, event.error),)
            return Take(id=self.key, seats=1)

    @app.command(retry=Retry(times=0))
    def take(command: Take):
        if command.seats > 1:
            raise Rejected("one each")

    app.publish_many([Asked(id="A"), Asked(id="B")])
    t.drain(raise_errors=False)
    saga = app.sagas.get(Patient, "A")
    ((command, job_id, error),) = saga.state.failures
    assert (saga.status, command, app.jobs.get(job_id).saga) == ("running", "Take", "Patient:A")
    assert "one each" in error
    assert (len(t.jobs(take, state="succeeded")), t.events(CommandFailed)) == (2, [])

    app.jobs.retry(job_id)  # it is the saga's again, so an abort stops it
    assert app.sagas.abort(Patient, "A").status == "aborted"
    assert app.jobs.get(job_id).state == "cancelled"


def test_aggregates_carry_out_commands_and_compensations(app, t):
    @app.aggregate(key="id")
    class Seats(Aggregate):
        held: bool = False

        @decides
        def take(self, command: Take) -> Taken:
            if command.seats > 2:
                raise Rejected("too many")
            return Taken(id=command.id)

        @decides
        def release(self, command: Release) -> Released:
            if not self.held:
                raise AlreadyDone("none held")
            return Released(id=command.id)

        @applies
        def changed(self, event: Taken | Released):
            return self.replace(held=isinstance(event, Taken))

    @app.saga(key="id")
    class Outing(Saga):
        @starts
        def asked(self, event: Asked):
            self.on_abort(Release(id=self.key))
            return Take(id=self.key, seats=event.seats)

        @handles
        def taken(self, event: Taken):
            self.finish() if self.key == "kept" else self.abort()

    app.publish_many([Asked(id="kept"), Asked(id="undone"), Asked(id="refused", seats=3)])
    t.drain(raise_errors=False)
    assert {s.key: (s.status, app.load(Seats, s.key).held) for s in app.sagas.list()} == {
        "kept": ("finished", True),
        "undone": ("aborted", False),
        "refused": ("aborted", False),
    }
    assert t.events(Released) == [Released(id="undone")]


@pytest.mark.parametrize("tries_again", [False, True])
def test_a_dead_command_does_not_keep_its_serial_key(app, t, tries_again):
    class Asked(Event):
        id: str

    class Adjust(Command):
        id: str
        by: int

    @app.saga(key="id")
    class Transfer(Saga):
        @starts
        def asked(self, event: Asked):
            self.on_abort(Adjust(id=self.key, by=-1))
            return Adjust(id=self.key, by=1)

        @handles
        def failed(self, event: CommandFailed):
            return Adjust(id=self.key, by=2) if tries_again else self.abort()

    done = []

    @app.command(serial_by="id")
    def adjust(command: Adjust):
        if command.by == 1:
            raise Rejected("no")
        done.append(command.by)

    app.publish(Asked(id="A"))
    t.drain(raise_errors=False)
    outcome = app.sagas.get(Transfer, "A").status, done
    assert outcome == (("running", [2]) if tries_again else ("aborted", [-1]))
    assert app.jobs.count(state="dead") == 1


def test_a_step_that_dies_after_the_end_holds_up_no_late_event(w):
    w.begin()
    w.drain()
    w.broken.add("step late")
    gate = w.hold("step late")
    w.tell(then="late")
    with w.app.worker():
        assert w.entered["step late"].wait(30)
        w.app.sagas.abort(w.Flow, "A")
        gate.set()
        wait_until(lambda: "failed" in w.kinds or "ignored" in w.kinds)
    w.tell()
    w.drain()
    assert w.history[-1] == ("ignored", "Told came after the end")
    assert w.app.jobs.count(state="blocked") == 0


def test_a_mistyped_saga_name_is_refused(w):
    assert w.app.sagas.list("Flow") == []
    for call in (w.app.sagas.list, w.app.sagas.count, lambda name: w.app.sagas.get(name, "A")):
        with pytest.raises(NotFound, match=r"named 'flow'\. This app has: Flow"):
            call("flow")
