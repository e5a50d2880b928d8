"""What the dashboard's buttons do."""

import logging

import pytest

from ensue import current_job
from support.waiting import wait_until
from support.watching import reaches

anywhere = pytest.mark.only("sqlite")


@pytest.fixture
def one_of_each(app, charge):
    made = {"succeeded": charge.enqueue(), "dead": charge.enqueue("no")}
    app.drain()
    made |= {state: charge.using(delay=600).enqueue() for state in ("scheduled", "cancelled")}
    app.jobs.cancel(made["cancelled"].id)
    return {state: job.id for state, job in (made | {"ready": charge.enqueue()}).items()}


def states(app):
    return {job.id: job.state for job in app.jobs.list(limit=1000)}


def is_noted(app, job_id):
    return any("from the dashboard (127.0.0.1)" in line.message for line in app.jobs.log(job_id))


@anywhere
def test_a_job_is_offered_only_what_applies_and_refuses_the_rest(app, one_of_each, reader):
    labels = {"run": "Run now", "retry": "Retry", "cancel": "Cancel", "delete": "Delete"}
    offered = {
        "scheduled": ["run", "cancel", "delete"],
        "ready": ["cancel", "delete"],
        "dead": ["retry", "cancel", "delete"],
        "cancelled": ["retry", "delete"],
        "succeeded": ["delete"],
    }
    before = states(app)
    for state, job_id in one_of_each.items():
        buttons = [each[:2] for each in reader.open(f"/jobs/{job_id}").buttons]
        assert buttons == [(labels[each], f"/jobs/{job_id}/{each}") for each in offered[state]]
        for action in labels.keys() - offered[state]:
            assert f"is {state} now" in reader.post(f"/jobs/{job_id}/{action}", 409).text
    assert states(app) == before


def test_one_job_is_changed_and_its_log_says_by_whom(app, one_of_each, reader):
    expected = states(app)
    for state, label, outcome, notice in (
        ("scheduled", "Run now", "ready", "Brought forward"),
        ("dead", "Retry", "ready", "Retried"),
        ("cancelled", "Retry", "ready", "Retried"),
        ("ready", "Cancel", "cancelled", "Cancelled"),
    ):
        job_id = one_of_each[state]
        page = reader.press(reader.open(f"/jobs/{job_id}"), label)
        expected[job_id] = outcome
        assert states(app) == expected
        assert page.url.path == f"/jobs/{job_id}"
        assert f"{notice} job {job_id}." in page.text
        assert is_noted(app, job_id)
    assert "Cancelled job" not in reader.open("/jobs").text


def test_a_deleted_job_is_noted_in_the_servers_log(app, one_of_each, reader, caplog):
    caplog.set_level(logging.INFO, "ensue.web")
    for state, job_id in one_of_each.items():
        page = reader.press(reader.open(f"/jobs/{job_id}"), "Delete")
        assert (page.url.path, page.url.params["state"]) == ("/jobs", state)
        assert any(f"job {job_id}" in m and "from the dashboard" in m for m in caplog.messages)
        reader.open(f"/jobs/{job_id}", 404)
    assert not states(app)


@anywhere
def test_a_running_job_is_asked_to_stop_and_cannot_be_deleted(app, reader, gate):
    @app.task
    def export() -> None:
        while not gate.wait(0.01):
            current_job().check_cancelled()

    job = export.enqueue()
    with app.worker():
        reaches(app, job, "running")
        reader.post(f"/jobs/{job.id}/delete", 409)
        assert "to stop" in reader.press(reader.open(f"/jobs/{job.id}"), "Cancel").text
        reaches(app, job, "cancelled")
    assert is_noted(app, job.id)


@anywhere
def test_a_retry_that_a_twin_prevents_says_so(app, charge, reader):
    dead = charge.using(unique="k").enqueue("no")
    app.drain()
    charge.using(unique="k").enqueue()
    assert "unique key" in reader.press(reader.open(f"/jobs/{dead.id}"), "Retry", expect=409).text


@pytest.mark.parametrize(
    ("label", "applies", "outcome"),
    [
        ("Run now", ["scheduled"], "ready"),
        ("Retry", ["dead", "cancelled"], "ready"),
        ("Cancel", ["scheduled", "ready", "dead"], "cancelled"),
        ("Delete", ["scheduled", "ready", "dead", "cancelled", "succeeded"], None),
    ],
)
@pytest.mark.parametrize("how", ["ticked", "all"])
@anywhere
def test_several_jobs_are_changed_where_it_applies(
    app, charge, one_of_each, reader, label, applies, outcome, how
):
    other = app.task(name="other")(lambda: None)
    other.using(delay=600).enqueue()
    app.jobs.cancel(other.enqueue().id)
    expected = states(app) | {one_of_each[state]: outcome for state in applies}
    page = reader.open("/jobs", name="charge")
    if how == "ticked":
        page = reader.press(page, label, id=[*page.ids, page.ids[0], 999])
        assert f"did not apply to {6 - len(applies)}" in page.text
    else:
        page = reader.open(page.link(f"{label}…"))
        assert f"applies to {len(applies)} job" in page.text
        page = reader.press(page, label)
    assert f" {len(applies)} job" in page.text
    assert (page.url.path, dict(page.url.params)) == ("/jobs", {"name": "charge"})
    assert states(app) == {job_id: state for job_id, state in expected.items() if state}
    assert not outcome or all(is_noted(app, one_of_each[state]) for state in applies)


@pytest.mark.parametrize(("few", "query"), [(1000, {"group": "eu"}), (5, {"search": "euro"})])
def test_a_whole_filter_is_changed_in_slices_and_spares_the_rest(
    app, charge, reader, tune, few, query
):
    def make(count):
        return [job.id for job in charge.using(group="eu").enqueue_many([("euro",)] * count)]

    tune(FEW=few, BATCH=25, _SLICE=0, BROWSING=0)
    matching = []
    for _ in range(4):
        matching += make(20)
        charge.enqueue_many([("dollar",)] * 15)
    for label, state, outcome in (
        ("Cancel", "ready", "cancelled"),
        ("Retry", "cancelled", "ready"),
        ("Delete", "ready", None),
    ):
        page = reader.open(reader.open("/jobs", state=state, **query).link(f"{label}…"))
        assert "applies to at least" in page.text
        newer = make(2)
        if state == "cancelled":
            app.jobs.change("cancel", newer)
        expected = states(app) | dict.fromkeys(matching, outcome)
        page, slices = reader.press(page, label), 1
        while page.url.path != "/jobs":
            assert "so far" in page.text
            page, slices = reader.press(page, "Go on"), slices + 1
        assert slices >= 4
        assert f" {len(matching)} jobs." in page.text
        assert states(app) == {job_id: state for job_id, state in expected.items() if state}
        assert not outcome or all(is_noted(app, job_id) for job_id in matching[::10])
        app.jobs.change("delete", newer)


@anywhere
def test_a_whole_filter_needs_its_confirmation(app, one_of_each, reader):
    before = states(app)
    assert "Confirm" in reader.post("/jobs/all/delete", 400).text
    assert not reader.open("/jobs/all/delete", name="nobody").buttons
    assert "only to jobs that are" in reader.open("/jobs/all/retry", 400, state="ready").text
    assert states(app) == before


def test_dead_letters_are_grouped_and_a_group_is_retried_alone(app, charge, reader):
    def kill(*errors):
        return [job.id for job in charge.enqueue_many([(each,) for each in errors])]

    declined = kill(*(f"card {n} of 'user{n}' was declined" for n in range(60)))
    long = kill(*(f"é{n} " + "très long " * 60 + "x" * n for n in range(3)))
    lines = kill("no route\nto a", "no route\nto b")
    odd = kill("100% <b>_\\ 🙂")
    app.drain()
    page = reader.open("/dead")
    assert "card … of … was declined" in page.rows[0][1]
    assert [int(text.split()[0]) for _, text in page.rows] == [60, 3, 2, 1]
    links = [each.target for each in page.links if each.target.startswith("/jobs?state=dead&")]
    assert [sorted(reader.ids(link)) for link in links] == [declined, long, lines, odd]
    assert "Retried 60 jobs" in reader.press(reader.open(page.link("Retry…")), "Retry").text
    assert states(app) == dict.fromkeys(declined, "ready") | dict.fromkeys(
        long + lines + odd, "dead"
    )


def test_a_paused_queue_holds_its_jobs_until_it_is_resumed(app, shop, reader):
    job = shop.greet.using(queue="a/b & ü?").enqueue("Ann")
    page = reader.press(reader.open("/"), "Pause", on="name=a")
    assert "paused" in page.row("a/b & ü?")
    assert app.queues.paused() == ["a/b & ü?"]
    assert app.drain() == 0
    assert "is paused" in reader.open(f"/jobs/{job.id}").text
    assert "paused" not in reader.press(page, "Resume").row("a/b & ü?")
    assert app.drain() == 1


def test_a_schedule_is_paused_resumed_and_run(app, shop, reader):
    name = "daily/é & co"
    app.schedules.set(name, shop.greet, args=("Ann",), every=86400)
    page = reader.press(reader.open("/schedules"), "Pause")
    assert app.schedules.get(name).paused
    page = reader.press(reader.open(page.link(name)), "Resume")
    assert not app.schedules.get(name).paused
    landed = reader.press(page, "Run now")
    (job,) = app.jobs.list()
    assert landed.url.path == f"/jobs/{job.id}"
    assert is_noted(app, job.id)
    assert "none was added" in reader.press(page, "Run now").text
    assert app.jobs.count() == 1


def test_a_stopped_projection_is_resumed(app, shop, reader):
    shop.broken.add("Sales")
    shop.order("A-1")
    page = reader.open("/projections")
    assert "stopped" in page.row("Sales")
    assert "Sales is broken" in page.row("Sales")
    shop.broken.clear()
    job_id = app.projections.get("Sales").job_id
    reader.press(page, "Resume")
    assert is_noted(app, job_id)
    wait_until(lambda: (app.drain(), app.projections.get("Sales").status)[1] == "current")
    assert "0 events" in reader.open("/projections").row("Sales")
    assert "needs no resuming" in reader.press(page, "Resume", expect=409).text


def saga_page(reader, key):
    return reader.open(reader.open("/sagas").link(f"Order:{key}"))


def test_a_stuck_saga_is_resumed(app, shop, reader):
    shop.order("A:1/é")
    shop.broken.add("Order")
    app.publish(shop.Expired(order_id="A:1/é"))
    app.drain()
    page, stuck_on = saga_page(reader, "A:1/é"), app.sagas.get("Order", "A:1/é").stuck_on
    assert "Order is broken" in page.text
    shop.broken.clear()
    reader.press(page, "Resume")
    app.drain()
    assert app.sagas.get("Order", "A:1/é").status == "finished"
    assert is_noted(app, stuck_on)
    assert not saga_page(reader, "A:1/é").buttons
    assert "needs no resuming" in reader.press(page, "Resume", expect=409).text
    assert "cannot be aborted" in reader.press(page, "Abort", expect=409).text


def test_a_saga_is_aborted_and_a_compensation_given_up_only_on_purpose(app, shop, reader):
    shop.order("A-1", "A-2")
    shop.broken.add("refund")
    stale = saga_page(reader, "A-1")
    assert "Aborted Order:A-1" in reader.press(stale, "Abort").text
    app.drain()
    assert "already" in reader.press(stale, "Abort", expect=409).text
    assert app.sagas.get("Order", "A-1").status == "stuck"
    page = saga_page(reader, "A-1")
    assert "from the dashboard" in page.text
    reader.post(f"{page.url.path}/give-up?job=1", 409)
    assert "Gave up" in reader.press(page, "Give up this compensation").text
    app.drain()
    saga = app.sagas.get("Order", "A-1")
    assert (saga.status, len(saga.given_up)) == ("aborted", 1)
    assert "given up" in saga_page(reader, "A-1").text
    assert app.sagas.get("Order", "A-2").status == "running"
