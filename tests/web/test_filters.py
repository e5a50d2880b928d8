"""The jobs page's tabs, filters, sorts and paging, against a model in plain Python."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from ensue import Event, Permanent
from support.watching import sql

NOTES = ("plain", "100%", "snake_case", 'say "hi"', "Crème", "back\\slash", "it's")
FINAL = ("succeeded", "dead", "cancelled")
PAST, FUTURE = datetime(2020, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)
SORT_KEYS = {
    "id": lambda job: job.id,
    "time": lambda job: job.finished_at or job.run_at,
    "name": lambda job: job.name,
    "queue": lambda job: job.queue,
    "attempts": lambda job: job.attempts,
    "took": lambda job: job.finished_at - job.started_at,
}
PATHS = {
    "few": {"BROWSING": 60, "SEARCHING": 60},
    "many": {"BROWSING": 60, "SEARCHING": 60, "FEW": 5},
    "few, hurried": {"BROWSING": 0, "SEARCHING": 0},
    "many, hurried": {"BROWSING": 0, "SEARCHING": 0, "FEW": 5},
}


@pytest.fixture
def jobs(app, engine):
    """Newest first. The states alternate, and every sort key has long runs of ties."""

    @app.task
    def bill(number: int, note: str, fails: bool) -> None:
        if fails:
            raise Permanent(f"card {number} was declined")

    @app.task(name="Mail")
    def mail(number: int, note: str, fails: bool) -> None:
        bill(number, note, fails)

    tasks = (bill, mail)
    fates = ("ok", "later", "ok", "fails", "waits", "ok", "cancel", "later", "waits")
    with app.transaction():
        for number in range(270):
            fate = fates[number % 9]
            job = tasks[number // 2 % 2].using(
                queue="idle" if fate == "waits" else ("default", "bulk")[number // 5 % 2],
                group="eu" if number % 4 == 0 else None,
                delay=3600 if fate in ("later", "cancel") else None,
            )
            made = job.enqueue(number=number, note=NOTES[number % 7], fails=fate == "fails")
            if fate == "cancel":
                app.jobs.cancel(made.id)
    app.drain(queues=["default", "bulk"])
    hour, past, future = 3600 * 10**6, *(int(t.timestamp()) * 10**6 for t in (PAST, FUTURE))
    spread = f"(id * 7 % 4) * {hour}"
    for table in ("ensue_jobs", "ensue_history"):
        times = f"finished_at = {past} + {spread}, started_at = {past} - id % 2"
        sql(engine, f"UPDATE {table} SET {times} WHERE finished_at IS NOT NULL")
    for due, which in ((future, "id % 5 > 0"), (past, "id % 5 = 0")):
        times = f"run_at = {due} + {spread}, wake_at = {due} + {spread}"
        sql(engine, f"UPDATE ensue_jobs SET {times} WHERE state = 'scheduled' AND {which}")
    sql(engine, f"UPDATE ensue_jobs SET run_at = {past} WHERE state = 'ready' AND id % 2 = 0")
    return sorted(app.jobs.list(limit=1000), key=lambda job: -job.id)


def in_tab(jobs, tab):
    if tab == "overdue":
        return [j for j in jobs if j.state in ("ready", "scheduled") and j.run_at.year == PAST.year]
    return [job for job in jobs if tab in ("all", job.state)]


def ordered(jobs, sort):
    key = SORT_KEYS[sort.lstrip("-")]
    return [job.id for job in sorted(jobs, key=lambda j: (key(j), j.id), reverse=sort[0] == "-")]


def field(job, name):
    return json.loads(job.payload)[name]


def test_each_tab_lists_and_counts_its_own(jobs, reader, tune):
    labels = [each.label for each in reader.open("/jobs").links]
    for tab in ("scheduled", "blocked", "ready", "running", "overdue", *FINAL):
        assert f"{tab.title()} {len(in_tab(jobs, tab))}" in labels
    assert {job.state for job in in_tab(jobs, "overdue")} == {"ready", "scheduled"}
    usual = {"all": "-id", "scheduled": "time", "ready": "id", "overdue": "id", "running": "id"}
    for tab, sort in (usual | dict.fromkeys(FINAL, "-time")).items():
        assert reader.ids("/jobs", state=tab) == ordered(in_tab(jobs, tab), sort), tab
    tune(FEW=5)
    for tab in (*usual, *FINAL):
        found = reader.ids("/jobs", state=tab)
        assert sorted(found) == ordered(in_tab(jobs, tab), "id"), tab


def test_few_jobs_sort_by_anything_with_no_row_skipped_or_repeated(jobs, reader):
    cases = [("all", key) for key in SORT_KEYS if key != "took"]
    cases += [("succeeded", "took"), ("succeeded", "time"), ("dead", "time"), ("overdue", "time")]
    for tab, key in cases:
        for sort in (key, f"-{key}"):
            found = reader.ids("/jobs", state=tab, sort=sort)
            assert found == ordered(in_tab(jobs, tab), sort), (tab, sort)


def test_many_jobs_sort_by_what_an_index_serves(jobs, reader, tune):
    tune(**PATHS["many, hurried"])
    cases = [(tab, "id") for tab in ("all", "ready", "succeeded")]
    for tab, key in (*cases, ("succeeded", "time"), ("cancelled", "time"), ("scheduled", "time")):
        for sort in (key, f"-{key}"):
            found = reader.ids("/jobs", state=tab, sort=sort)
            assert found == ordered(in_tab(jobs, tab), sort), (tab, sort)
    refused = reader.open("/jobs", sort="name")
    assert "Narrow the filter" in refused.text
    assert refused.ids == ordered(jobs, "-id")[:50]


@pytest.mark.only("sqlite")
def test_a_narrower_filter_brings_the_other_sorts_back(jobs, reader, tune):
    tune(FEW=40)
    assert "Narrow the filter" in reader.open("/jobs", state="ready", sort="time").text
    page = reader.open("/jobs", state="ready", name="bill", sort="time")
    assert "Narrow the filter" not in page.text
    assert page.ids == ordered([j for j in in_tab(jobs, "ready") if j.name == "bill"], "time")


@pytest.mark.only("sqlite")
def test_only_jobs_that_succeeded_sort_by_how_long_they_took(reader):
    assert "sort cannot be 'took'" in reader.open("/jobs", 400, state="ready", sort="took").text


@pytest.mark.parametrize("path", ["few", "many, hurried"])
def test_each_filter_finds_what_the_model_does(jobs, reader, tune, path):
    tune(**PATHS[path])
    one, two = PAST + timedelta(hours=1), PAST + timedelta(hours=2)
    period = {"since": "2020-01-01 01:00", "until": "1 Jan 2020 2am"}
    cases = [
        ({"name": " mail ", "state": "Ready"}, lambda j: (j.name, j.state) == ("Mail", "ready")),
        ({"name": "bil"}, lambda j: False),
        ({"queue": "bulk", "name": "bill"}, lambda j: (j.queue, j.name) == ("bulk", "bill")),
        ({"queue": "IDLE"}, lambda j: j.queue == "idle"),
        ({"group": "eu"}, lambda j: j.group == "eu"),
        ({"argument": "number=12"}, lambda j: field(j, "number") == 12),
        ({"argument": "note = 'CRÈME'"}, lambda j: field(j, "note") == "Crème"),
        ({"argument": "true", "search": "plain"}, lambda j: j.error and "plain" in j.payload),
        ({"argument": "note=12"}, lambda j: False),
        ({"search": "CARD 21 was"}, lambda j: field(j, "number") == 21),
        ({"search": "mai", "state": "dead"}, lambda j: (j.name, j.state) == ("Mail", "dead")),
        *(
            ({"search": text}, lambda j, text=text: text.lower() in field(j, "note").lower())
            for text in ("%", "e_", '"hi"', "CRÈ", "k\\s", "'")
        ),
        ({"since": "2100-01-01"}, lambda j: j.run_at >= FUTURE),
        (period, lambda j: one <= j.run_at <= two),
        (period | {"state": "dead"}, lambda j: j.state == "dead" and one <= j.finished_at <= two),
        *(
            (
                period | {"state": state},
                lambda j, state=state: j.state == state and one <= SORT_KEYS["time"](j) <= two,
            )
            for state in ("succeeded", "scheduled")
        ),
    ]
    for query, matches in cases:
        expected = sorted(job.id for job in jobs if matches(job))
        assert sorted(reader.ids("/jobs", **query)) == expected, query
        assert expected or query in ({"name": "bil"}, {"argument": "note=12"})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.only("sqlite")
def test_a_filter_keeps_its_sort_from_page_to_page(jobs, reader, tune, path):
    tune(**PATHS[path])
    for tab, sort in (("all", "id"), ("all", "-id"), ("succeeded", "time"), ("scheduled", "-time")):
        found = reader.ids("/jobs", state=tab, sort=sort, search="BILL")
        assert found == ordered([job for job in in_tab(jobs, tab) if job.name == "bill"], sort)


@pytest.mark.only("sqlite")
def test_a_search_that_runs_out_of_time_says_so_and_goes_on(jobs, reader, tune):
    tune(**PATHS["many, hurried"])
    first, *_, last = reader.pages("/jobs", argument="number=0")
    assert not first.ids
    assert "There may be more" in first.text
    assert "No job matches" not in first.text
    assert last.ids == [jobs[-1].id]


def test_jobs_that_finish_between_pages_are_each_seen_once(app, reader):
    ids = [job.id for job in app.task(name="noop")(lambda: None).enqueue_many([()] * 120)]
    first = reader.open("/jobs")
    app.drain()
    assert first.ids + reader.ids(first.link("Next page")) == ids[::-1]


@pytest.mark.parametrize("few", [1000, 2])
def test_filters_reach_old_names_deliveries_children_and_keyed_jobs(app, reader, tune, few):
    class Paid(Event):
        order_id: str

    @app.task(aliases=["old"])
    def child() -> None: ...

    @app.subscriber
    def parent(event: Paid) -> None:
        child.using(delay=60).enqueue_many([()] * 3)

    @app.task(serial_by="key")
    def keyed(key: str) -> None: ...

    tune(FEW=few)
    app.publish(Paid(order_id="A-17"))
    app.drain()
    (delivery,) = app.jobs.list(state="succeeded")
    children = ordered(app.jobs.list(name=child), "id")
    waiting = [keyed.using(delay=90).enqueue("k").id, child.using(debounce=120).enqueue().id]
    assert reader.ids("/jobs", argument="order_id=a-17") == [delivery.id]
    assert reader.ids("/jobs", search="a-17") == [delivery.id]
    assert reader.ids("/jobs", parent=delivery.id, sort="id") == children
    assert reader.ids("/jobs", name="old", sort="id") == [*children, waiting[1]]
    scheduled = ordered(app.jobs.list(state="scheduled"), "time")
    assert reader.ids("/jobs", state="scheduled") == scheduled
    assert reader.ids("/jobs", name="keyed") == waiting[:1]
