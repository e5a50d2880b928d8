"""`app.jobs`: finding, waiting for, cancelling and retrying."""

import asyncio
from datetime import timedelta
from threading import Event

import pytest

from ensue import ConfigurationError, InvalidState, NotFound, Permanent

anywhere = pytest.mark.only("sqlite")


@pytest.fixture
def work(app):
    @app.task(name="work")
    def work(what: str = "fine"):
        if what == "die":
            raise Permanent("Card Declined")
        return what

    return work


def test_filters_and_pages_span_live_jobs_and_history(app, work):
    done, dead = work.enqueue("100%").id, work.using(group="7").enqueue("die").id
    app.drain()
    later, ready = work.using(delay=7200).enqueue().id, work.using(queue="mail").enqueue().id
    soon = app.status().time + timedelta(hours=1)
    for filters, expected in [
        ({}, [ready, later, dead, done]),
        ({"name": work, "state": ["succeeded", " Dead "]}, [dead, done]),
        ({"name": "other"}, []),
        ({"queue": "mail"}, [ready]),
        ({"group": 7}, [dead]),
        ({"parent_id": " 1"}, []),
        ({"search": "card declined"}, [dead]),
        ({"search": "%"}, [done]),
        ({"search": "'\0"}, []),
        ({"since": soon}, [later]),
        ({"until": soon}, [ready, dead, done]),
    ]:
        assert [job.id for job in app.jobs.list(**filters)] == expected, filters
        assert app.jobs.count(**filters) == len(expected)
    assert [job.id for job in app.jobs.list(limit=2, before=ready)] == [later, dead]
    with pytest.raises(NotFound, match="whole number"):
        app.jobs.count(event_id="abc")
    counts = {state: n for state, n in app.status().jobs.items() if n}
    assert counts == {"succeeded": 1, "dead": 1, "scheduled": 1, "ready": 1}


@anywhere
def test_bad_ids_and_filters_are_refused_by_name(app):
    for call in (app.jobs.get, app.jobs.log, app.jobs.retry, app.jobs.cancel, app.jobs.wait):
        for job_id in (99, "abc", None, 2**70):
            with pytest.raises(NotFound):
                call(job_id)
    for filters, named in [
        ({"state": "failed"}, "dead"),
        ({"stat": "dead"}, "state"),
        ({"name": []}, "empty"),
        ({"name": print}, "not a handler"),
        ({"limit": -1}, "limit"),
    ]:
        with pytest.raises(ConfigurationError, match=named):
            app.jobs.list(**filters)


def test_cancel_and_retry_move_a_job_only_where_it_can_go(app, work):
    job, later = work.enqueue("a"), work.using(delay=3600).enqueue("b")
    with pytest.raises(InvalidState, match="ready"):
        app.jobs.retry(job.id)
    assert app.jobs.cancel(job.id).state == app.jobs.cancel(job.id).state == "cancelled"
    assert app.drain() == 0
    assert app.jobs.retry(job.id).state == app.jobs.retry(later.id).state == "ready"
    assert app.drain() == 2
    assert app.jobs.get(job.id).result == "a"
    for repair in (app.jobs.cancel, app.jobs.retry):
        with pytest.raises(InvalidState, match="succeeded"):
            repair(job.id)
    kinds = [line.kind for line in app.jobs.log(job.id)]
    assert kinds == ["created", "cancelled", "retried", "started", "completed"]


def test_bulk_repairs_touch_only_what_matches(app, work):
    work.enqueue_many([("die",)] * 3)
    work.using(queue="mail").enqueue("die")
    app.drain()
    work.using(delay=3600).enqueue_many([()] * 1100)
    assert app.jobs.retry_all(queue="default") == 3
    assert app.jobs.cancel_all(name=work) == 1103
    assert app.jobs.count(state="dead") == 1
    assert app.jobs.retry_all(state="cancelled") == app.jobs.count(state="ready") == 1103
    assert app.jobs.cancel_all(state="dead") == 1


def test_a_running_job_that_is_cancelled_is_not_retried(app):
    started, release = Event(), Event()

    @app.task
    def slow():
        started.set()
        release.wait(60)
        raise OSError

    with app.worker():
        job = slow.enqueue()
        assert started.wait(60)
        assert app.jobs.cancel(job.id).state == "running"
        release.set()
        assert app.jobs.wait(job.id, timeout=60).state == "cancelled"


@anywhere
def test_wait_gives_up_and_never_waits_on_its_own_transaction(app, work):
    with pytest.raises(TimeoutError, match="worker"):
        app.jobs.wait(work.enqueue().id, timeout=0.01)
    with app.transaction(), pytest.raises(InvalidState, match="after the block"):
        app.jobs.wait(work.enqueue().id, timeout=1)


def test_every_call_has_an_async_twin(app, work):
    async def main():
        assert await app.amigrate()
        job = await work.aenqueue("a")
        (dying,) = await work.aenqueue_many([("die",)])
        assert (await app.jobs.acancel(job.id)).state == "cancelled"
        assert await app.adrain() == await app.jobs.acount(state="dead") == 1
        assert await app.jobs.aretry_all() == await app.jobs.acancel_all() == 1
        await app.jobs.aretry(job.id)
        async with app.worker():
            assert (await app.jobs.await_(job.id, timeout=60)).result == "a"
        assert await app.jobs.alist(state="cancelled") == [await app.jobs.aget(dying.id)]
        assert (await app.jobs.alog(job.id))[-1].kind == "completed"
        assert (await app.astatus()).jobs["succeeded"] == 1
        await app.aclose()

    asyncio.run(main())


def test_a_search_finds_text_as_it_was_typed(app):
    note = app.task(lambda text: None, name="note")
    ids = [note.enqueue(text).id for text in ('say "Z"', "C:\\tmp", "Émile [^*] ?")]
    for search, job_id in zip(('"z"', "c:\\TMP", "éMILE [^*] ?"), ids, strict=True):
        assert [job.id for job in app.jobs.list(search=search)] == [job_id]
    with pytest.raises(ConfigurationError, match="pass None"):
        app.jobs.cancel_all(search=" ")


def test_jobs_that_a_worker_has_left_out_by_name_show_as_unserved(app):
    app.task(lambda: None, name="taken")
    app.task(lambda: None, name="left").enqueue()
    with app.worker(names="taken"):
        assert [each.name for each in app.status().unserved] == ["left"]
