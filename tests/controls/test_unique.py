"""Unique and debounce keys."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from ensue import ConfigurationError, InvalidState, Permanent, Retry


class Address(BaseModel):
    city: str


@pytest.fixture
def seen():
    return []


@pytest.fixture
def note(app, seen):
    @app.task(name="note", retry=Retry(times=1, delay=60))
    def note(word: str, times: int = 1) -> None:
        seen.append(word)
        if word == "fatal":
            raise Permanent
        if word == "flaky":
            raise OSError

    return note


def test_a_duplicate_is_reported_until_the_first_is_final(app, note, seen):
    first, twin = (note.using(unique="k").enqueue(word) for word in "ab")
    assert (first.duplicate, twin.duplicate, twin.id) == (False, True, first.id)
    assert app.jobs.get(first.id).unique == "k"
    app.drain()
    assert not note.using(unique="k").enqueue("c").duplicate
    app.drain()
    assert seen == ["a", "c"]


def test_keys_are_exact_and_each_task_has_its_own(app, note):
    other = app.task(name="other")(lambda word: None)
    keys = ["k", "K", "k ", "k\0", "\ud800", "é" * 300, "é" * 300 + "x"]
    for duplicate in (False, True):
        jobs = [task.using(unique=key).enqueue("a") for task in (note, other) for key in keys]
        assert {job.duplicate for job in jobs} == {duplicate}


def test_unique_true_goes_by_the_arguments_however_they_are_passed(app, note):
    jobs = note.using(unique=True).enqueue_many([("a",), {"times": 1, "word": "a"}, ("a", 2)])
    assert [job.duplicate for job in jobs] == [False, True, False]

    @app.task(serial_by="address")
    def visit(address: Address) -> None: ...

    jobs = visit.using(unique=True).enqueue_many([(Address(city=city),) for city in "xyx"])
    assert [job.duplicate for job in jobs] == [False, False, True]


@pytest.mark.pitfall("unique-race")
def test_twenty_connections_enqueue_one_key_together(app, engine, note, seen):
    app.migrate()
    start = Barrier(20)

    def enqueue(n):
        start.wait()
        if n % 2:
            return note.using(unique="k").enqueue("a")
        with engine.begin() as tx:
            job = note.using(unique="k", tx=tx).enqueue("a")
            assert tx.scalar(text("SELECT 1")) == 1
            return job

    with ThreadPoolExecutor(20) as pool:
        jobs = list(pool.map(enqueue, range(20)))
    app.drain()
    assert seen == ["a"]
    assert sum(job.duplicate for job in jobs) == 9
    assert app.jobs.count(state="cancelled") == 10


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("option", ["unique", "serial", "debounce"])
def test_open_transactions_block_neither_workers_nor_each_other(app, engine, note, seen, option):
    keyed = note.using(**{option: "k"})
    keyed.enqueue("before")
    with engine.begin() as one, engine.begin() as two:
        for tx, key in ((one, "k"), (two, "j"), (one, "j"), (two, "k")):
            note.using(tx=tx, **{option: key}).enqueue(key)
        note.using(tx=one).enqueue_batch([])
        app.drain()
        keyed.enqueue("beside")
        app.drain()
        assert seen == ["before", "beside"]
    app.drain()
    assert sorted(seen[2:]) == (list("jjkk") if option == "serial" else list("jk"))


@pytest.mark.pitfall("unique-retry")
def test_a_job_keeps_its_key_between_attempts(t, note, seen):
    first = note.using(unique="k").enqueue("flaky")
    t.drain(raise_errors=False)
    assert note.using(unique="k").enqueue("twin").id == first.id
    with t.app.transaction():
        note.using(unique="k").enqueue("twin")
    t.advance(60)
    t.drain(raise_errors=False)
    assert seen == ["flaky", "flaky"]


@pytest.mark.pitfall("unique-retry")
def test_a_dead_job_is_not_retried_while_a_twin_has_its_key(app, note):
    dead = []
    for _ in range(2):
        dead.append(note.using(unique="k").enqueue("fatal"))
        app.drain()
    twin = note.using(unique="k").enqueue("twin")
    with pytest.raises(InvalidState, match="unique key 'k'"):
        app.jobs.retry(dead[0].id)
    assert app.jobs.retry_all() == 0
    app.jobs.cancel(twin.id)
    assert app.jobs.retry_all(state=["dead", "cancelled"]) == 1
    assert note.using(unique="k").enqueue("twin").duplicate


def test_debounce_replaces_a_waiting_twin_and_restarts_its_delay(t, note, seen):
    later = note.using(debounce="k", delay=100)
    first = later.enqueue("a")
    t.advance(60)
    second = later.enqueue("b")
    assert t.app.jobs.log(first.id)[-1].message == f"Replaced by job {second.id}"
    t.advance(60)
    assert t.drain() == 0
    t.advance(60)
    t.drain()
    assert seen == ["b"]


@pytest.mark.pitfall("unique-running")
@pytest.mark.parametrize("error", [None, Permanent, OSError])
def test_requests_during_a_debounced_run_make_one_more(app, gate, seen, error):
    started = Event()

    @app.task(retry=Retry(delay=3600))
    def refresh(n: int) -> None:
        seen.append(n)
        started.set()
        gate.wait()
        if error and n == 0:
            raise error

    with app.worker():
        refresh.using(debounce="k").enqueue(0)
        assert started.wait(30)
        *_, last = (refresh.using(debounce="k").enqueue(n) for n in (1, 2, 3))
        assert app.jobs.get(last.id).state == "blocked"
        gate.set()
        app.jobs.wait(last.id, timeout=10)
    assert seen == [0, 3]
    assert app.jobs.count(state=["succeeded", "cancelled"]) == 4


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "options", [{"unique": ""}, {"serial": True}, {"serial": 1.5}, {"debounce": 1, "unique": 1}]
)
def test_bad_keys_are_refused(note, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        note.using(**options)


def test_many_report_each_duplicate_though_single_calls_race_them(app, note):
    once, together = note.using(unique=True), Barrier(3)
    words = [str(number) for number in range(150)]

    def in_bulk():
        together.wait()
        return list(zip(words * 2, once.enqueue_many([(w,) for w in words * 2]), strict=True))

    def singly():
        together.wait()
        return [(word, once.enqueue(word)) for word in words[::-3]]

    app.migrate()
    with ThreadPoolExecutor(3) as threads:
        calls = [threads.submit(call) for call in (in_bulk, in_bulk, singly)]
    answers = [answer for call in calls for answer in call.result()]
    stored = {job.args["word"]: job.id for job in app.jobs.list(limit=None)}
    assert app.jobs.count() == len(words)
    assert all(job.id == stored[word] for word, job in answers)
    assert sorted(word for word, job in answers if not job.duplicate) == sorted(words)
