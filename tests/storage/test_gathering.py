"""Callers that enqueue or publish at once share commits, and nothing else."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest

import ensue
from ensue.storage.gathering import Gatherer
from ensue.testing import isolated
from support import wait_until

CALLERS, EACH = 24, 10


class Counted(ensue.Event):
    number: int


def at_once(call):
    together = Barrier(CALLERS)

    def calls(caller):
        together.wait()
        return {n: call(n) for n in range(caller * EACH, (caller + 1) * EACH)}

    with ThreadPoolExecutor(CALLERS) as threads:
        return {n: i for ids in threads.map(calls, range(CALLERS)) for n, i in ids.items()}


def test_each_thread_gets_the_id_of_its_own_committed_row(app):
    task = app.task(lambda number: None, name="task")
    jobs = at_once(lambda n: app.jobs.get(task.enqueue(n).id).args["number"])
    events = at_once(lambda n: app.events.get(app.publish(Counted(number=n))).event.number)
    assert jobs == events == {n: n for n in range(CALLERS * EACH)}
    assert app.jobs.count() == app.events.count() == CALLERS * EACH


def test_coroutines_share_commits(app):
    task, commits = app.task(lambda number: None, name="task"), []
    app._database.wakers.append(lambda: commits.append(None))

    async def enqueue_all():
        return await asyncio.gather(*map(task.aenqueue, range(200)))

    jobs = asyncio.run(enqueue_all())
    assert {job.id: job.args["number"] for job in app.jobs.list(limit=None)} == {
        job.id: number for number, job in enumerate(jobs)
    }
    assert len(commits) < 100


@pytest.mark.only("sqlite")
def test_what_a_job_enqueues_is_still_its_child(app):
    child = app.task(lambda number: None, name="child")

    @app.task
    async def parent() -> None:
        await asyncio.gather(*map(child.aenqueue, range(10)))

    job = parent.enqueue()
    app.drain()
    assert app.jobs.count(parent_id=job.id) == 10


@pytest.mark.parametrize(
    ("error", "failed"),
    [(ensue.InvalidPayload, [5]), (ensue.DatabaseUnavailable, [2, 3, 5, 6])],
    ids=["a refusal fails one", "an outage fails all, since it may have committed"],
)
def test_a_failing_batch(gate, error, failed):
    gatherer, begun = Gatherer(), []

    def store(numbers):
        begun.append(numbers)
        gate.wait()
        if 5 in numbers:
            raise error("No.")
        return numbers

    async def add_all():
        calls = []
        for number in range(7):
            calls.append(asyncio.create_task(gatherer.aadd(store, number)))
            await asyncio.to_thread(wait_until, lambda: len(begun) == min(len(calls), 2))
        calls[4].cancel()
        gate.set()
        return await asyncio.gather(*calls, return_exceptions=True)

    outcomes = asyncio.run(add_all())
    gatherer.close()
    assert begun[:3] == [[0], [1], [2, 3, 5, 6]]
    assert [n for n, each in enumerate(outcomes) if isinstance(each, error)] == failed
    assert [n for n, each in enumerate(outcomes) if each == n] == sorted({*range(7)} - {4, *failed})


@pytest.mark.only("sqlite")
def test_threads_that_outlive_the_main_one_can_enqueue(app, url):
    program = f"""
import threading, ensue
task = ensue.App({url!r}).task(lambda: None, name="task")
task.enqueue()
def produce():
    threading.main_thread().join()
    for _ in range(20):
        task.enqueue()
for _ in range(16):
    threading.Thread(target=produce).start()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert app.jobs.count() == 1 + 16 * 20


@pytest.mark.only("sqlite")
def test_a_call_that_outlives_its_test_stays_out_of_the_real_database(app):
    tasks = [app.task(lambda: None, name=f"task_{number}") for number in range(40)]
    loop = asyncio.new_event_loop()
    with isolated(app):
        calls = [loop.create_task(task.aenqueue()) for task in tasks]
        loop.run_until_complete(asyncio.sleep(0))
    loop.run_until_complete(asyncio.gather(*calls))
    loop.close()
    assert app.jobs.count() == 0


def test_busy_stores_starve_no_other():
    gatherer = Gatherer()

    async def add_all():
        loop, served = asyncio.get_running_loop(), asyncio.Event()

        def busy(items):
            """Its next batch is waiting before this one ends."""
            store = items[0]

            async def follow_up():
                if not served.is_set():
                    calls.append(asyncio.create_task(gatherer.aadd(store, store)))
                    await asyncio.sleep(0)

            asyncio.run_coroutine_threadsafe(follow_up(), loop).result()
            return [1] * len(items)

        stores = [partial(busy) for _ in range(20)]
        calls = [asyncio.create_task(gatherer.aadd(store, store)) for store in stores]
        await asyncio.sleep(0)
        try:
            return await asyncio.wait_for(gatherer.aadd(list, 7), 20)
        finally:
            served.set()
            await asyncio.to_thread(gatherer.finish)

    assert asyncio.run(add_all()) == 7
    gatherer.close()


def test_an_interrupted_caller_blocks_no_later_one(monkeypatch):
    gatherer = Gatherer()

    def interrupted(store):
        monkeypatch.undo()
        raise KeyboardInterrupt

    async def add_twice():
        with pytest.raises(KeyboardInterrupt):
            await gatherer.aadd(list, 1)
        return await asyncio.wait_for(gatherer.aadd(list, 2), 20)

    monkeypatch.setattr(gatherer, "_hand_over", interrupted)
    assert asyncio.run(add_twice()) == 2
    gatherer.close()
