"""Enqueuing tasks, and what running them leaves behind."""

import asyncio
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from sqlalchemy import text

import ensue
from ensue import App, ConfigurationError, InvalidPayload, InvalidState, current_job
from ensue.storage.dialects import postgresql
from ensue.testing import isolated

anywhere = pytest.mark.only("sqlite")


@pytest.fixture
def seen():
    return []


@pytest.fixture
def note(app, seen):
    @app.task(name="note")
    def note(value=None):
        seen.append(value)
        return value

    return note


def test_sync_and_async_tasks_keep_their_types_from_call_to_result(app):
    @app.task
    def double(amount: Decimal, due: date | None = None) -> Decimal:
        assert due == date(2030, 1, 2)
        return amount * 2

    @app.task
    async def tomorrow(day: date) -> date:
        await asyncio.sleep(0)
        return day + timedelta(days=1)

    first = double.enqueue(Decimal("9.90"), due=date(2030, 1, 2))
    second = tomorrow.enqueue(date(2030, 1, 2))
    waiting = app.jobs.get(first.id)
    assert (waiting.state, waiting.attempts, waiting.result) == ("ready", 0, None)
    assert waiting.args == {"amount": Decimal("9.90"), "due": date(2030, 1, 2)}

    assert app.drain() == 2
    done = app.jobs.get(first.id)
    assert (done.state, done.attempts, done.error) == ("succeeded", 1, None)
    assert done.result == Decimal("19.80")
    assert app.jobs.get(second.id).result == date(2030, 1, 3)
    assert app.drain() == 0


@anywhere
def test_a_task_is_still_a_plain_function(app, note):
    assert note(4) == 4
    assert app.jobs.count() == 0


def test_later_jobs_wait_until_they_are_due(app, url, note, seen):
    with isolated(app, url) as t:
        now = app.status().time
        late = note.using(delay=timedelta(hours=2)).enqueue("delay")
        note.using(at=now + timedelta(hours=1)).enqueue("at")
        note.using(at=now - timedelta(days=1)).enqueue("past")
        t.drain()
        assert (seen, app.jobs.get(late.id).state) == (["past"], "scheduled")
        t.advance(3600)
        t.drain()
        assert seen == ["past", "at"]
        t.advance(3600)
        t.drain()
        assert seen == ["past", "at", "delay"]


@pytest.mark.pitfall("skew")
def test_a_delay_keeps_its_length_when_the_host_and_database_disagree(app, url, note, seen):
    with isolated(app, url) as t:
        t.advance(timedelta(days=1))
        job = app.jobs.get(note.using(delay=600).enqueue().id)
        assert job.run_at - job.created_at == timedelta(seconds=600)
        assert job.created_at > datetime.now(UTC) + timedelta(hours=23)
        assert t.drain() == 0
        t.advance(600)
        assert t.drain() == 1
        assert app.jobs.get(job.id).finished_at > job.created_at + timedelta(seconds=599)


@anywhere
def test_the_last_possible_instant_can_still_be_listed(app, note):
    note.using(at=datetime.max.replace(tzinfo=timezone(timedelta(hours=-5)))).enqueue()
    assert app.jobs.list()[0].run_at.year == 9999


def test_bulk_ids_follow_the_items_across_statements(app, note):
    jobs = note.enqueue_many((n,) if n % 2 else {"value": n} for n in range(5200))
    assert len({job.id for job in jobs}) == app.jobs.count() == 5200
    for n in (0, 999, 1000, 4999, 5000, 5199):
        assert app.jobs.get(jobs[n].id).args == {"value": n}
    assert note.enqueue_many([]) == []


def test_higher_priority_runs_first_and_queues_are_served_on_request(app, note, seen):
    for value, priority in [("low", -1), ("first", 0), ("second", 0), ("high", 5)]:
        note.using(priority=priority).enqueue(value)
    mail = note.using(queue=" mail ", group=" eu", priority=9).enqueue("mail")
    app.drain(queues="default")
    assert seen == ["high", "first", "second", "low"]
    (job,) = app.jobs.list(queue="mail ", group="eu ")
    assert (job.id, job.queue, job.group, job.priority) == (mail.id, "mail", "eu", 9)
    assert app.drain(queues=["mail"]) == 1


@pytest.mark.pitfall("my-collation")
def test_names_queues_and_groups_that_differ_in_case_stay_distinct(app, note, seen):
    shout = app.task(lambda: seen.append("shout"), name="NOTE")
    shout.using(queue="Mail", group="EU").enqueue()
    note.using(queue="mail", group="eu").enqueue("quiet")
    assert app.jobs.count(name="note") == app.jobs.count(group="eu") == 1
    app.drain(queues="mail")
    assert seen == ["quiet"]


@pytest.mark.pitfall("pg-nul")
def test_awkward_text_survives_in_payloads_results_errors_and_logs(app, note, seen):
    awkward = "a\0b 🎉 '\"\\ %s %(x)s :name {now}"

    @app.task
    def complain():
        current_job().log(awkward + "\ud800")
        raise ValueError(awkward + "\ud800")

    jobs = [note.using(meta={"k": awkward}).enqueue(awkward), *note.enqueue_many([(awkward,)] * 2)]
    failing = complain.enqueue()
    app.drain()
    assert seen == [app.jobs.get(job.id).result for job in jobs] == [awkward] * 3
    assert app.jobs.get(jobs[0].id).meta == {"k": awkward}
    assert app.jobs.get(failing.id).error.startswith("ValueError: a\\x00b 🎉")
    assert [line.kind for line in app.jobs.log(failing.id)][-2:] == ["log", "failed"]
    with pytest.raises(InvalidPayload):
        note.enqueue("\ud800")


@pytest.mark.only("postgresql")
@pytest.mark.pitfall("pg-notify")
def test_slow_commits_do_not_make_every_enqueue_notify(app, note, monkeypatch):
    app.migrate()
    execute, sent = postgresql.PostgreSQL.execute, []

    def taking_a_second(self, cursor, sql, params, *, hot):
        sent.append(sql)
        execute(self, cursor, sql, params, hot=hot)

    monkeypatch.setattr(postgresql.PostgreSQL, "execute", taking_a_second)
    monkeypatch.setattr(postgresql, "perf_counter", lambda: 1e9 + len(sent))
    for _ in range(4):
        note.enqueue("")
    assert ["pg_notify" in sql for sql in sent if "INSERT" in sql] == [True, False, True, False]


@pytest.mark.pitfall("pg-notify")
def test_a_job_of_a_megabyte_is_stored_and_run(app, note, seen):
    note.enqueue("x" * 1_000_000)
    app.drain()
    assert seen == ["x" * 1_000_000]


@anywhere
def test_a_bad_payload_raises_in_the_caller_and_stores_nothing(app, note):
    @app.task
    def count(n: int): ...

    deep = []
    for _ in range(5000):
        deep = [deep]
    for call in (
        lambda: count.enqueue("one"),
        lambda: count.enqueue_many([(1,), ("two",)]),
        lambda: note.enqueue(date(2030, 1, 1)),
        lambda: note.enqueue("x" * 2**20),
        lambda: note.enqueue(deep),
        lambda: note.using(meta={"when": date(2030, 1, 1)}).enqueue(),
    ):
        with pytest.raises(InvalidPayload):
            call()
    assert app.jobs.count() == 0


@anywhere
def test_the_size_limit_is_adjustable(url):
    small = App(url, max_payload=100)
    with pytest.raises(InvalidPayload, match="100"):
        small.task(lambda value: None, name="note").enqueue("x" * 100)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"delay": -1}, "delay"),
        ({"delay": "5"}, "delay"),
        ({"delay": float("nan")}, "delay"),
        ({"delay": 10**400}, "delay"),
        ({"at": datetime.fromisoformat("2030-01-01")}, "time zone"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"priority": 2**40}, "priority"),
        ({"priority": "high"}, "priority"),
        ({"queue": "  "}, "queue"),
        ({"group": "a\0"}, "group"),
        ({"dealy": 1}, "Try: delay"),
    ],
)
@anywhere
def test_a_bad_option_is_refused_by_name(note, options, named):
    with pytest.raises(ConfigurationError, match=named):
        note.using(**options)


@pytest.mark.pitfall("unknown-handler")
def test_a_job_that_no_worker_knows_waits_visibly(app, url, note, seen):
    job, older = note.enqueue("kept"), App(url)
    older.task(lambda: None, name="other").enqueue()
    assert older.drain() == 1
    assert [(u.name, u.jobs, u.known) for u in older.status().unserved] == [("note", 1, False)]
    waiting = older.jobs.get(job.id)
    assert (waiting.state, waiting.attempts, waiting.args) == ("ready", 0, {"value": "kept"})
    older.close()
    app.drain()
    assert seen == ["kept"]


@pytest.mark.pitfall("bad-payload")
def test_a_payload_that_no_longer_fits_is_kept_and_runs_after_a_fix(app, url, engine, note):
    job, garbled, newer = note.enqueue("seven"), note.enqueue(), App(url)
    with engine.begin() as connection:
        connection.execute(text(f"UPDATE ensue_jobs SET payload = '{{no' WHERE id = {garbled.id}"))

    @newer.task(name="note")
    def strict(value: int = 0): ...

    newer.drain()
    dead = newer.jobs.get(job.id)
    assert (dead.state, dead.attempts, dead.payload) == ("dead", 1, '{"value":"seven"}')
    assert "value" in dead.error
    assert newer.jobs.get(garbled.id).payload == "{no"
    newer.close()
    app.jobs.retry(job.id)
    app.drain()
    assert app.jobs.get(job.id).result == "seven"


@anywhere
def test_an_argument_that_an_old_worker_lacks_waits_an_hour_for_a_new_one(app, url, note):
    newer = App(url)
    with_tag = newer.task(lambda value, tag="": tag, name="note")
    with isolated(app, url) as t:
        job, stranded = with_tag.enqueue(1, tag="gift"), with_tag.using(queue="old").enqueue(2, "")
        app.drain()
        waiting = app.jobs.get(job.id)
        assert (waiting.state, waiting.attempts) == ("scheduled", 0)
        assert "does not take tag= here" in app.jobs.log(job.id)[-1].message

        newer.jobs.retry(job.id)
        newer.drain(queues="default")
        t.advance(3700)
        app.drain()
        assert (app.jobs.get(job.id).result, app.jobs.get(stranded.id).state) == ("gift", "dead")
    newer.close()


@anywhere
def test_a_stored_traceback_starts_in_the_handler(app):
    job = app.task(lambda: 1 / 0, name="divide").enqueue()
    app.drain()
    (failure,) = (line.message for line in app.jobs.log(job.id) if line.kind == "failed")
    assert __file__ in failure.splitlines()[1]


@anywhere
def test_a_renamed_task_runs_the_jobs_of_its_old_name(app, url, note):
    job, newer = note.enqueue(1), App(url)
    renamed = newer.task(lambda value: value + 1, name="jot", aliases=["note"])
    newer.drain()
    assert [(j.id, j.result) for j in newer.jobs.list(name=renamed)] == [(job.id, 2)]
    newer.close()


@anywhere
def test_a_job_knows_itself_and_hands_its_meta_down(app, note):
    @app.task
    def parent():
        job = current_job()
        for missing in ("event", "tx", "session"):
            with pytest.raises(InvalidState):
                getattr(job, missing)
        note.using(meta={"step": 2}).enqueue()
        return [job.id, job.name, job.attempt, job.meta]

    job = parent.using(meta={"tenant": 7, "step": 1}).enqueue()
    app.drain()
    assert app.jobs.get(job.id).result == [job.id, parent.name, 1, {"tenant": 7, "step": 1}]
    assert [j.meta for j in app.jobs.list(parent_id=job.id)] == [{"tenant": 7, "step": 2}]
    with pytest.raises(InvalidState):
        current_job()


def test_a_chain_that_waits_between_rounds_is_not_a_runaway():
    app, rounds = ensue.App(max_depth=3), []

    class Polled(ensue.Event):
        pass

    @app.task
    def poll() -> Polled:
        return Polled()

    @app.subscriber
    def again(event: Polled) -> None:
        rounds.append(poll.using(delay=60).enqueue())

    with ensue.testing.isolated(app) as t:
        poll.enqueue()
        for _ in range(6):
            t.drain()
            t.advance(60)
    assert len(rounds) == 6
