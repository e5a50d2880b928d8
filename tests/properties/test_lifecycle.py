"""Whatever is done to jobs, and in whatever order, they agree with a small model."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from ensue import App, InvalidState, NotFound, Permanent, Retry, Snooze, current_job
from ensue.testing import isolated
from support.inputs import effort

TICK = 300
"""Seconds. The real clock goes on too, but no example lasts that long."""
RETRIES = 2
WAITING = ("scheduled", "blocked", "ready")
LIVE = (*WAITING, "dead")
QUEUES = ("default", "mail")

orders = st.fixed_dictionaries(
    {
        "script": st.sampled_from(["", "f", "fff", "p", "s", "sfsf", "pf", "fffff"]),
        "queue": st.sampled_from(QUEUES),
        "priority": st.sampled_from([0, 1, -1]),
        "delay": st.sampled_from([0, 0, 0, 1, 2]),
        "unique": st.sampled_from([None, None, "u", "U"]),
        "serial": st.sampled_from([None, None, "s", "s", "S"]),
    }
)
picks = st.integers(0, 11)


@dataclass
class Job:
    id: int
    script: str
    """What each start does: fail, fail permanently or snooze. After those it succeeds."""
    queue: str
    priority: int
    unique: str | None
    serial: str | None
    due: int
    state: str = "blocked"
    unchecked: bool = False
    """A worker has yet to look at its keys."""
    has_unique: bool = False
    starts: int = 0
    attempts: int = 0
    failures: int = 0


class Model:
    def __init__(self):
        self.now, self.jobs, self.paused = 0, {}, set()

    def among(self, *states):
        return [job for job in self.jobs.values() if job.state in states]

    def holder(self, unique):
        return next((j for j in self.among(*WAITING) if j.has_unique and j.unique == unique), None)

    def add(self, job, in_transaction):
        self.jobs[job.id] = job
        job.has_unique = bool(job.unique) and not in_transaction
        job.unchecked = bool(job.serial or (job.unique and in_transaction))
        if not job.unchecked:
            self.unblock(job)

    def unblock(self, job):
        job.state = "scheduled" if job.due > self.now else "ready"

    def pass_keys_on(self):
        for job in self.among("blocked"):
            line = [each for each in self.among(*LIVE) if job.serial and each.serial == job.serial]
            is_next = all(each.state == "blocked" and each.id >= job.id for each in line)
            if is_next and not job.unchecked:
                self.unblock(job)

    def end(self, job, state):
        job.state, job.has_unique, job.unchecked = state, False, False
        self.pass_keys_on()

    def can_retry(self, job):
        ended = job.state in ("dead", "cancelled")
        return job.state == "scheduled" or (ended and not self.holder(job.unique))

    def retry(self, job):
        if job.state != "scheduled":
            job.failures, job.has_unique = 0, bool(job.unique)
        job.unchecked = job.state == "cancelled" and bool(job.serial)
        job.state, job.due = "blocked" if job.unchecked else "ready", self.now

    def look(self):
        """What a worker does before it claims."""
        for job in self.among("blocked"):
            job.unchecked = False
            if job.unique and self.holder(job.unique) not in (None, job):
                job.state = "cancelled"
            else:
                job.has_unique = bool(job.unique)
        self.pass_keys_on()
        for job in self.among("scheduled"):
            self.unblock(job)

    def runnable(self):
        return [job for job in self.among("ready") if job.queue not in self.paused]

    def run(self, job):
        outcome = job.script[job.starts : job.starts + 1]
        job.starts += 1
        job.attempts += outcome != "s"
        job.failures += outcome in ("f", "p")
        if outcome == "s":
            job.state, job.due = "scheduled", self.now + 1
        elif outcome == "f" and job.failures <= RETRIES:
            job.state, job.due = "scheduled", self.now + 2 ** (job.failures - 1)
        else:
            self.end(job, "dead" if outcome else "succeeded")


class Undo(Exception):
    pass


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, testing, task, starts):
        super().__init__()
        self.testing, self.app, self.task, self.starts = testing, testing.app, task, starts
        self.model = Model()

    def teardown(self):
        self.app.jobs.delete_all(state=[*LIVE, "succeeded", "cancelled"])
        for queue in self.app.queues.paused():
            self.app.queues.resume(queue)
        self.starts.clear()

    def store(self, script, delay, **options):
        return self.task.using(delay=delay * TICK, **options).enqueue(script)

    def expect(self, stored, delay, in_transaction, **order):
        assert not stored.duplicate
        assert stored.id > max(self.model.jobs, default=0)
        self.model.add(Job(stored.id, due=self.model.now + delay, **order), in_transaction)

    def pick(self, number, *likely):
        """Mostly one in a state where the action does something, and sometimes any."""
        jobs = (number < 9 and self.model.among(*likely)) or list(self.model.jobs.values())
        return jobs[number % len(jobs)]

    @initialize(backlog=st.lists(orders, min_size=4, max_size=8))
    def begin(self, backlog):
        for order in backlog:
            self.enqueue(order)

    @rule(order=orders)
    def enqueue(self, order):
        stored = self.store(**order)
        if holder := self.model.holder(order["unique"]):
            assert (stored.id, stored.duplicate) == (holder.id, True)
        else:
            self.expect(stored, in_transaction=False, **order)

    @rule(several=st.lists(orders, min_size=1, max_size=3), commit=st.booleans())
    def enqueue_in_a_transaction(self, several, commit):
        with suppress(Undo):
            with self.app.transaction():
                stored = [self.store(**order) for order in several]
                if not commit:
                    raise Undo
            for each, order in zip(stored, several, strict=True):
                self.expect(each, in_transaction=True, **order)

    @rule(ticks=st.integers(1, 2))
    def advance(self, ticks):
        self.testing.advance(ticks * TICK)
        self.model.now += ticks

    @rule()
    def drain(self):
        model, before = self.model, len(self.starts)
        made = self.testing.drain(raise_errors=False)
        started = [model.jobs[job_id] for job_id in self.starts[before:]]
        assert made == len(started)
        model.look()
        # A job that gets its serial key on the way may follow those that were claimed ahead.
        ready_at_first = model.runnable()
        for job in started:
            assert job in model.runnable()
            for rival in (each for each in model.runnable() if each in ready_at_first):
                assert job.priority >= rival.priority
                if (job.priority, job.queue) == (rival.priority, rival.queue):
                    assert job.id <= rival.id
            model.run(job)
        assert model.runnable() == []

    @rule(rounds=st.integers(1, 3))
    def work_for_a_while(self, rounds):
        for _ in range(rounds):
            self.advance(1)
            self.drain()
            self.agrees()

    @precondition(lambda self: self.model.jobs)
    @rule(number=picks)
    def cancel(self, number):
        job = self.pick(number, *LIVE)
        with pytest.raises(InvalidState) if job.state == "succeeded" else nullcontext():
            self.app.jobs.cancel(job.id)
            self.model.end(job, "cancelled")

    @precondition(lambda self: self.model.jobs)
    @rule(number=picks)
    def retry(self, number):
        self.check_retry(self.pick(number, "dead", "cancelled"))

    @precondition(lambda self: self.model.among("scheduled"))
    @rule(number=picks)
    def run_now(self, number):
        self.check_retry(self.pick(number, "scheduled"))

    def check_retry(self, job):
        with nullcontext() if self.model.can_retry(job) else pytest.raises(InvalidState):
            self.app.jobs.retry(job.id)
            self.model.retry(job)

    @precondition(lambda self: self.model.jobs)
    @rule(number=picks)
    def delete(self, number):
        job = self.pick(number, *LIVE)
        self.app.jobs.delete(job.id)
        self.model.end(self.model.jobs.pop(job.id), "cancelled")
        with pytest.raises(NotFound):
            self.app.jobs.get(job.id)

    @rule(queue=st.sampled_from(QUEUES), pausing=st.booleans())
    def pause_or_resume(self, queue, pausing):
        paused, queues = self.model.paused, self.app.queues
        changed = queues.pause(queue) if pausing else queues.resume(queue)
        assert changed == (pausing != (queue in paused))
        paused.add(queue) if pausing else paused.discard(queue)
        assert queues.paused() == sorted(paused)

    @invariant()
    def agrees(self):
        def facts(jobs):
            return [(job.id, job.state, job.attempts, job.queue, job.priority) for job in jobs]

        assert facts(self.testing.jobs()) == facts(self.model.jobs.values())


def test_jobs_agree_with_the_model(url, backend):
    app, starts = App(), []

    @app.task(retry=Retry(times=RETRIES, delay=TICK, max_delay=10 * TICK, jitter=0))
    def act(script: str) -> None:
        earlier = starts.count(current_job().id)
        starts.append(current_job().id)
        errors = {"f": RuntimeError("failed"), "p": Permanent("failed"), "s": Snooze(TICK)}
        if earlier < len(script):
            raise errors[script[earlier]]

    with isolated(app, url) as testing:
        run_state_machine_as_test(
            lambda: Lifecycle(testing, act, starts),
            settings=settings(effort(0.3 if backend == "sqlite" else 0.1), stateful_step_count=30),
        )
