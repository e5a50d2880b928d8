"""Which jobs a worker takes, in what order, and how many at once."""

import asyncio
import time
from contextlib import ExitStack
from threading import Barrier, Event, Lock

import pytest

import ensue
from ensue.jobs.lanes import Lanes
from support import wait_until
from support.watching import log_kinds, reaches, wait_for_beats


def numbered(count):
    return [(n,) for n in range(count)]


def test_several_workers_share_a_backlog_and_run_each_job_once(app):
    seen, all_busy = [], Barrier(3, timeout=30)

    @app.task(priority=1)
    def meet() -> None:
        all_busy.wait()

    @app.task
    def note(n: int) -> None:
        seen.append(n)

    meet.enqueue_many([()] * 3)
    note.enqueue_many(numbered(3000))
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(app.worker(concurrency=1))
        wait_until(lambda: app.jobs.count(state="succeeded") == 3003)
    assert sorted(seen) == list(range(3000))
    assert len({job.runner for job in app.jobs.list(name="meet")}) == 3


def test_sync_and_async_handlers_together_fill_but_never_exceed_the_concurrency(app):
    inside, peaks, guard, full = set(), [], Lock(), Event()

    def enter(key):
        with guard:
            inside.add(key)
            peaks.append(len(inside))
            if len(inside) == 4:
                full.set()

    @app.task
    def threaded(n: int) -> None:
        enter(n)
        full.wait(30)
        time.sleep(0.001)
        inside.remove(n)

    @app.task
    async def looped(n: int) -> None:
        enter(~n)
        await asyncio.to_thread(full.wait, 30)
        inside.remove(~n)

    threaded.enqueue_many(numbered(150))
    looped.enqueue_many(numbered(150))
    assert app.drain(concurrency=4) == 300
    assert max(peaks) == 4


def test_slow_jobs_are_claimed_only_as_slots_come_free(app):
    held = []

    @app.task
    def slow() -> None:
        time.sleep(0.06)
        held.append(app.jobs.count(state="running"))

    slow.enqueue_many([()] * 12)
    app.drain(concurrency=2)
    assert len(held) == 12
    assert max(held) <= 2


def test_quick_jobs_are_claimed_in_batches(app):
    claims = set()

    @app.task
    def quick() -> None:
        claims.add(ensue.current_job()._run.claim.token)

    quick.enqueue_many([()] * 5000)
    assert app.drain(concurrency=8) == 5000
    assert len(claims) < 250


def test_claimed_jobs_that_wait_behind_a_slow_one_go_back(app, gate):
    seen, stuck = [], Event()

    @app.task
    def mostly_quick(n: int) -> None:
        if n == 50:
            stuck.set()
            gate.wait()
        seen.append(n)

    jobs = mostly_quick.enqueue_many(numbered(100))
    with app.worker(concurrency=1):
        assert stuck.wait(30)
        wait_until(lambda: app.jobs.count(state="ready") == 49)
        with app.worker():
            wait_until(lambda: app.jobs.count(state="succeeded") == 99)
        gate.set()
    assert sorted(seen) == list(range(100))
    assert app.jobs.get(jobs[51].id).attempts == 1
    assert log_kinds(app, jobs[51]) == ["created", "started", "completed"]


def test_priorities_hold_across_tasks_and_queues(app):
    order = []
    tasks = [
        app.task(lambda priority: order.append(priority), name=f"task{n}", queue=f"queue{n % 2}")
        for n in range(3)
    ]
    for step, priority in enumerate([0, 5, -3, 9, 2, 7, -1, 4, 8]):
        tasks[step % 3].using(priority=priority).enqueue_many([(priority,)] * 20)
    assert app.drain() == 180
    assert order == sorted(order, reverse=True)


def test_an_urgent_job_overtakes_the_backlog_of_its_own_task(app):
    order = []

    @app.task
    def step(n: int) -> None:
        order.append(n)
        if n == 3:
            step.using(priority=1).enqueue(-1)
        if -1 not in order:
            time.sleep(0.03)

    step.enqueue_many(numbered(300))
    app.drain()
    assert order.index(-1) < 200


@pytest.mark.parametrize("rival", ["task", "queue"])
def test_an_older_backlog_does_not_starve_another(app, rival):
    order = []
    busy = app.task(lambda who: order.append(who), name="busy")
    other = app.task(lambda who: order.append(who), name="other")
    busy.enqueue_many([("busy",)] * 2000)
    (other if rival == "task" else busy.using(queue="other")).enqueue_many([("other",)] * 10)
    app.drain(max_jobs=200)
    assert order.count("other") == 10


def test_a_worker_takes_only_its_queues(app):
    task = app.task(lambda: None, name="task")
    jobs = {queue: task.using(queue=queue).enqueue() for queue in ("mail", "pdf", "sms")}
    assert app.drain(queues=["mail", " sms "]) == 2
    assert [job.id for job in app.jobs.list(state="ready")] == [jobs["pdf"].id]
    assert app.drain(queues="pdf") == 1


@pytest.mark.pitfall("unknown-handler")
def test_a_job_that_the_worker_does_not_know_waits_untouched(app, url):
    newer = ensue.App(url)
    unknown = newer.task(lambda: None, name="unknown", priority=9).enqueue()
    known = app.task(lambda: None, name="known").enqueue()
    with app.worker(lease=1):
        reaches(app, known, "succeeded")
        wait_for_beats(app, 0.2)
    job = app.jobs.get(unknown.id)
    assert (job.state, job.attempts) == ("ready", 0)
    assert newer.drain() == 1
    newer.close()


@pytest.mark.parametrize("most", [0, 1, 137])
def test_max_jobs_is_exact(app, most):
    app.task(lambda: None, name="task").enqueue_many([()] * 500)
    assert app.drain(max_jobs=most, concurrency=8) == most
    assert app.jobs.count(state="ready") == 500 - most


def test_max_time_ends_endless_work_and_leaves_nothing_claimed(app):
    @app.task
    def again() -> None:
        again.enqueue()

    again.enqueue()
    attempts = app.drain(max_time=0.3)
    assert app.jobs.count(state="succeeded") == attempts
    assert app.jobs.count(state="ready") == 1
    assert app.jobs.count() == attempts + 1


@pytest.mark.only("sqlite")
def test_tasks_that_hold_a_job_at_a_time_do_not_starve_a_backlog(app, monkeypatch):
    order, survey = [], Lanes.survey
    # As on an idle machine, each claim sees every lane.
    monkeypatch.setattr(Lanes, "survey", lambda self, tx, eager: survey(self, tx, eager=True))

    def step(mark, then=None, left=0):
        order.append(mark)
        Event().wait(0.04)  # too slow to be claimed ahead
        if left:
            then.enqueue(left - 1)

    backlog = app.task(lambda: step("B"), name="backlog")
    ping = app.task(lambda left: step(".", pong, left), name="ping")
    pong = app.task(lambda left: step(".", ping, left), name="pong")
    backlog.enqueue_many([()] * 12)
    ping.enqueue(24)
    app.drain()
    assert max(map(len, "".join(order).rstrip(".").split("B"))) <= 16
