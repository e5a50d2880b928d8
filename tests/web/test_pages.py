"""What each page shows, and how it answers a request that makes no sense."""

from datetime import UTC, datetime
from urllib.parse import quote, urlsplit

import pytest
import sqlalchemy
from starlette.applications import Starlette
from starlette.routing import Mount

from ensue import Command, Concurrency, Event, JobDied, Permanent, Retry, Saga, current_job, starts
from ensue.web import dashboard
from ensue.web.job_query import FILTERS
from ensue.web.site import CHANGES, PAGES
from support.watching import reaches

anywhere = pytest.mark.only("sqlite")

EMPTY = {
    "/": "No queues yet",
    "/jobs": "No jobs yet",
    "/dead": "No dead letters",
    "/batches": "No batches",
    "/schedules": "No schedules",
    "/subscriptions": "No subscriptions",
    "/projections": "No projections",
    "/events": "No events yet",
    "/streams": "No streams yet",
    "/sagas": "No sagas yet",
    "/map": "Nothing to draw",
}
ODD = (
    *(
        "\0",
        "%",
        "%s :id {now} ?",
        "'\"\\",
        "<b>",
        "é🙂",
        "\U0010ffff",
        "\ue000",
        "a\nb",
        "x" * 501,
    ),
    *("-1", "0", "٣", "1.5", "9" * 18, "9" * 400, "9" * 30 + "w", "0001-01-01", "9999-12-31"),
    *(
        "=",
        "a=",
        ":",
        ".",
        "[]",
        "[null]",
        f"[{2**63 - 1}]",
        f"[{2**64}]",
        '["\\u0000",1]',
        "[1,1]",
    ),
)
PARAMETERS = {
    "/": ["range"],
    "/jobs": [*FILTERS, "sort", "after"],
    "/jobs?sort=name": ["after"],
    "/jobs?state=succeeded": ["after", "since"],
    "/jobs/all/cancel": ["state", "parent"],
    "/jobs/1": ["skip"],
    "/batches": ["after"],
    "/schedules": ["from", "after"],
    "/schedule": ["name"],
    "/events": ["name", "search", "stream", "after"],
    "/events?stream=Parcel:A-1": ["after"],
    "/streams": ["prefix", "after"],
    "/stream": ["stream"],
    "/stream?stream=Parcel:A-1": ["version"],
    "/sagas": ["status", "name", "key", "after"],
    "/sagas/1": ["skip"],
    "/map": ["event"],
    "/metrics": ["patience"],
}


@pytest.fixture
def busy(app, shop):
    shop.order("A-1")
    shop.broken.update(["greet", "refund", "Sales"])
    shop.order("B/2 ?#é")
    app.sagas.abort("Order", "B/2 ?#é")
    shop.greet.enqueue_batch([("Ann",)])
    app.schedules.set("daily", shop.greet, args=("Bo",), cron="0 3 * * *")
    app.drain()
    shop.greet.enqueue("Cy")
    app.publish(shop.Ordered(order_id="C-3"))


def test_each_page_says_when_it_is_empty(reader):
    for path, words in EMPTY.items():
        assert words in reader.open(path).text


def test_under_a_prefix_every_link_leads_to_a_page(app, busy, reader_of):
    mounted = Mount("/admin/jobs", dashboard(app, authorize=lambda _: True))
    reader = reader_of(Starlette(routes=[mounted]))
    waiting, seen = [f"/admin/jobs{path}" for path in EMPTY], set()
    while waiting:
        page = reader.open(waiting.pop())
        assert not any(words in page.text for words in EMPTY.values()), page.url
        assert all(each.target.startswith("/admin/jobs/") for each in page.links + page.buttons)
        for link in page.links:
            path, query = urlsplit(link.target)[2:4]
            kind = path, frozenset(each.partition("=")[0] for each in query.split("&"))
            if kind not in seen and len(kind[1]) <= 2 and not path.endswith("/health"):
                seen.add(kind)
                waiting.append(link.target)
    reached = {path.removeprefix("/admin/jobs") for path, _ in seen}
    assert reached >= {
        "/jobs/1",
        "/jobs/all/retry",
        "/events/1",
        "/sagas/2",
        "/stream",
        "/schedule",
    }
    page = reader.press(reader.open("/admin/jobs/", range="1h"), "Pause", on="mail")
    assert page.url.raw_path == b"/admin/jobs/?range=1h"


def test_the_overview_charts_attempts_and_counts_queues(app, reader):
    @app.task(retry=Retry(times=0))
    def invert(number: int) -> float:
        return 1 / number

    invert.using(queue="mail").enqueue_many([(number,) for number in range(4)])
    app.drain()
    invert.using(queue="mail", at=datetime(2020, 1, 1, tzinfo=UTC)).enqueue_many([(1,)] * 4)
    invert.using(queue="mail", delay=600).enqueue_many([(1,)] * 2)
    for chosen in ("10m", "1h", "6h", "24h"):
        page = reader.open("/", range=chosen)
        assert "3 jobs succeeded" in page.text
        assert "1 25.0% of attempts" in page.text
    assert page.row("mail").startswith("mail 4 0 2 0 1 ")
    assert page.row("default").startswith("default 0 0 0 0 0 —")
    assert "No worker is running" in page.text
    assert "overdue by" in page.text


def test_a_job_shows_its_arguments_result_progress_and_every_traceback(app, reader):
    @app.task(retry=Retry(times=2, delay=0))
    def convert(file: str) -> dict:
        job = current_job()
        job.log(f"opening {file}")
        if job.attempt < 3:
            raise OSError(f"disk {job.attempt} is full")
        job.progress(7, 9, "nearly there")
        return {"pages": 42}

    job = convert.using(meta={"tenant": "acme"}).enqueue("é.pdf")
    app.drain()
    text = reader.open(f"/jobs/{job.id}").text
    for words in ('"file": "é.pdf"', '"pages": 42', '"tenant": "acme"', "7 of 9 nearly there"):
        assert words in text
    assert text.count("Traceback (most recent call last)") == 2
    assert text.count("opening é.pdf") == 3
    assert 0 < text.index("OSError: disk 1 is full") < text.rindex("OSError: disk 2 is full")


@anywhere
def test_a_long_log_is_read_a_page_at_a_time(app, reader):
    @app.task
    def chatter() -> None:
        for number in range(400):
            current_job().log(f"<line {number}>")

    job = chatter.enqueue()
    app.drain()
    latest = reader.open(f"/jobs/{job.id}")
    earlier = reader.open(latest.link("Earlier lines"))
    assert "<line 399>" in latest.text
    assert all((earlier.text + latest.text).count(f"<line {n}>") == 1 for n in range(400))
    assert not earlier.link("Earlier lines")


def test_a_job_links_to_its_causes_and_effects(app, shop, reader):
    shop.order("A-1")
    (event,) = reader.open("/events", name="Ordered").ids
    jobs = {job.name: job.id for job in app.jobs.list()}
    thank, greet = (reader.open(f"/jobs/{jobs[name]}") for name in ("thank", "greet"))
    assert f"Delivers Ordered #{event}" in thank.text
    assert thank.link(f"greet #{jobs['greet']}") == f"/jobs/{jobs['greet']}"
    assert greet.link(f"thank #{jobs['thank']}") == f"/jobs/{jobs['thank']}"
    assert greet.link(f"Ordered #{event}") == f"/events/{event}"
    pack = reader.open(f"/jobs/{jobs['Parcel.pack']}")
    assert "packing" in reader.open(pack.link("Order:A-1")).text
    assert any(each.label.startswith("Packed #") for each in pack.links)


@anywhere
def test_a_waiting_job_says_what_holds_it_up(app, reader, gate):
    @app.task(concurrency=Concurrency(1))
    def hold() -> None:
        gate.wait()

    def about(job):
        return reader.open(f"/jobs/{job.id}").text

    first, second = (hold.using(serial="k").enqueue() for _ in range(2))
    assert "No worker is running" in about(first)
    assert "is due in 2 h" in about(hold.using(delay=9000).enqueue())
    with app.worker(queues=["default"]):
        reaches(app, first, "running")
        assert f"held by job #{first.id}" in about(second)
        assert "lets 1 run at once" in about(reaches(app, hold.enqueue(), "ready"))
        assert "No running worker takes hold" in about(hold.using(queue="far").enqueue())
        assert "No worker is running" not in reader.open("/").text
        gate.set()


def test_schedules_are_paged_and_put_in_words(app, shop, reader):
    names = [f"digest-{number:02}" for number in range(55)]
    with app.transaction():
        for name in names:
            app.schedules.set(name, shop.greet, args=(name,), every=5400)
        app.schedules.set("é", shop.greet, args=("Ann",), cron="0 3 * * MON", timezone="Asia/Tokyo")
    assert reader.ids("/schedules") == [*names, "é"]
    assert reader.ids("/schedules", **{"from": "digest-5"}) == [*names[50:], "é"]
    assert "Every 90 minutes" in reader.open("/schedules").row("digest-00")
    text = reader.open("/schedule", name="é").text
    assert "At 03:00 on Monday (Asia/Tokyo)" in text
    assert text.count("03:00:00 JST") == 10
    assert '"Ann"' in text


def test_batches_count_their_jobs_and_link_to_them(app, reader):
    @app.task
    def check(number: int) -> None:
        if number == 0:
            raise Permanent("zero")

    batch = check.enqueue_batch([(0,), (1,), (2,)])
    app.drain()
    with app.transaction():
        later = [check.enqueue_batch([(1,)]).id for _ in range(51)]
    assert reader.ids("/batches") == [*later[::-1], batch.id]
    page = reader.pages("/batches")[-1]
    assert "3 of 3 0 2 1 0" in page.row(batch.id)
    assert "0 of 1 1 0 0 0" in page.row(later[0])
    assert reader.ids(page.link("1")) == [app.jobs.list(state="dead")[0].id]
    assert len(reader.ids("/jobs", batch=batch.id)) == 3


def test_subscriptions_projections_and_the_map_count_each_handlers_work(app, shop, reader):
    shop.order("A-1", "A-2")
    shop.broken.add("thank")
    shop.order("A-3")
    app.publish_many([shop.Ordered(order_id="B")] * 4)
    assert reader.open("/subscriptions").row("thank") == "thank Ordered default 2 1 0 1"
    assert f"behind {app.projections.get('Sales').position} 4 events" in reader.open(
        "/projections"
    ).row("Sales")
    page = reader.open("/map", event="Ordered")
    (node,) = (each for each in page.links if "thank" in each.label)
    assert "2 ok · 1 failed · 1 dead" in node.label
    assert reader.ids(node.target) == [app.jobs.list(state="dead")[0].id]


@pytest.mark.parametrize("seconds", [60, 0])
def test_events_are_filtered_and_paged(app, shop, reader, tune, seconds):
    tune(BROWSING=seconds, SEARCHING=seconds)
    kinds, keys = (shop.Ordered, shop.Expired), ('a"b', "5%", "Été")
    events = [kinds[number % 2](order_id=keys[number % 3]) for number in range(130)]
    app.publish_many(events)
    ids = reader.ids("/events")
    assert ids == sorted(set(ids), reverse=True)
    stored = dict(zip(ids, events[::-1], strict=True))
    assert reader.ids("/events", name="expired") == [i for i in ids if type(stored[i]) is kinds[1]]
    for key, search in zip(keys, ('A"', "%", "éTÉ"), strict=True):
        assert reader.ids("/events", search=search) == [i for i in ids if stored[i].order_id == key]
    both = [i for i in ids if stored[i] == shop.Ordered(order_id="5%")]
    assert reader.ids("/events", name="Ordered", search="5") == both


@anywhere
def test_an_events_trace_shows_what_it_caused(app, shop, reader):
    shop.broken.add("greet")
    shop.order("A-1")
    page = reader.open(reader.open("/events").link("Ordered"))
    assert "RuntimeError: greet is broken" in page.text
    assert page.link("greet") == f"/jobs/{app.jobs.list(state='dead')[0].id}"
    assert page.text.index("thank") < page.text.index("greet")
    packed = reader.open(page.link("Packed"))
    assert packed.link("Trace from the start") == page.url.path
    assert packed.link("Parcel:A-1")
    app.publish(shop.Ordered(order_id="A-2"))
    newest = reader.open("/events").ids[0]
    assert "No worker has routed it yet" in reader.open(f"/events/{newest}").text


def test_the_list_of_streams_gets_past_long_ones(app, engine, reader):
    lengths = {"A:1": 450, "A:2": 1, "A:3": 199, "A:4": 2, "B:1": 1}
    rows = [{"s": s, "v": v + 1} for s, length in lengths.items() for v in range(length)]
    sql = "INSERT INTO ensue_events (name, payload, stream, version) VALUES ('E', '{}', :s, :v)"
    app.migrate()
    with engine.begin() as connection:
        connection.execute(sqlalchemy.text(sql), rows)
    assert reader.ids("/streams") == [*lengths]
    assert reader.ids("/streams", prefix="A:") == [*lengths][:4]


def test_streams_are_paged_and_show_their_state_at_any_version(app, shop, reader):
    keys = sorted([*(f"A-{number}" for number in range(52)), "a", "b ", "b", "é"])
    with app.transaction():
        for key in (*keys, *["a"] * 59):
            app.execute(shop.Pack(order_id=key, items=2))
    streams = [f"Parcel:{key}" for key in keys]
    assert reader.ids("/streams") == streams
    assert reader.ids("/streams", prefix="parcel:A-5") == [
        "Parcel:A-5",
        "Parcel:A-50",
        "Parcel:A-51",
    ]
    assert '"items": 2 ' in reader.open("/stream", stream="Parcel:b ").text
    page = reader.open(reader.open("/streams", prefix="Parcel:a").link("Parcel:a"))
    assert '"items": 120' in page.text
    assert '"items": 118' in reader.open(page.link("Earlier")).text
    for version in (0, 1, 30):
        text = reader.open("/stream", stream="Parcel:a", version=version).text
        assert f'"items": {2 * version} ' in text
    everything = reader.ids(page.link("All its events"))
    assert (len(set(everything)), everything[:50]) == (60, page.ids)
    assert "Its latest is 60" in reader.open("/stream", 404, stream="Parcel:a", version=61).text
    shop.broken.add("Parcel")
    assert "Parcel is broken" in reader.open("/stream", stream="Parcel:a", version=3).text


def test_sagas_are_counted_filtered_and_shown(app, shop, reader):
    shop.order(*(f"A-{number}" for number in range(52)), "B_é")
    app.publish_many([shop.Expired(order_id=key) for key in ("A-1", "early")])
    app.drain()
    page = reader.open("/sagas")
    for tab, count in (("Running", 52), ("Finished", 1), ("Waiting", 1), ("Stuck", 0)):
        ids = reader.ids(page.link(f"{tab} {count}"))
        assert len(ids) == len(set(ids)) == count
    assert len(reader.ids("/sagas", name="order", key="a-5")) == 3
    assert not reader.ids("/sagas", name="Trip")
    found = reader.open("/sagas", key="_É")
    assert len(found.ids) == 1
    page = reader.open(found.link("Order:B_é"))
    for words in ('"stage": "packing"', "started Ordered", "sent Pack", "on abort Refund"):
        assert words in page.text
    assert "Expired fires in 1" in page.text
    assert (
        "not yet the one that starts it"
        in reader.open(reader.open("/sagas", status="waiting").link("Order:early")).text
    )


@anywhere
def test_a_mistake_is_explained(busy, reader):
    for target, status, words in (
        ("/nowhere", 404, "no such page"),
        ("/jobs/999", 404, "no job 999"),
        ("/events/999", 404, "no event 999"),
        ("/sagas/999", 404, "no saga 999"),
        ("/jobs/one", 404, "An id is a whole number"),
        ("/jobs/all/explode", 404, "Use one of: run, retry"),
        ("/jobs/1/delete", 405, "made with POST"),
        ("/jobs?stat=dead", 400, "It takes: state"),
        ("/jobs?state=failed", 400, "Use one of: all, scheduled"),
        ("/jobs?name=a&name=b", 400, "Give name once"),
        ("/jobs?sort=colour", 400, "Use one of: id, -id"),
        ("/jobs?after=2", 400, "Start again from its first page"),
        ("/jobs?since=03/04/27", 400, "Put the year first"),
        ("/jobs?since=today&until=yesterday", 400, "Swap them"),
        ("/jobs?argument=who=", 400, "Give the argument a value"),
        ("/jobs/1?skip=-1", 400, "a whole number from 0"),
        ("/?range=1y", 400, "Use one of: 10m"),
        ("/schedule?name=weekly", 404, "weekly"),
        ("/stream", 400, "Name a stream"),
        ("/stream?stream=Parcel:Z", 404, "no stream"),
        ("/health?patience=soon", 400, "is not a duration"),
    ):
        assert words in reader.open(target, status).text, target
    assert "Tick some first" in reader.post("/jobs/chosen/retry", 400).text
    assert "no projection" in reader.post("/projections/resume?name=Stock", 404).text
    for path in PAGES:
        target = path.format(id=1, action="retry")
        assert "takes no 'page'" in reader.open(target, 400, page=2).text


def is_answered(page):
    return page.status == 200 or (400 <= page.status < 500 and len(page.text.split()) > 8)


def test_no_odd_parameter_breaks_a_page(busy, reader):
    for target, names in PARAMETERS.items():
        for name in names:
            for odd in ODD:
                joint = "&" if "?" in target else "?"
                page = reader.open(f"{target}{joint}{name}={quote(odd)}", None)
                assert is_answered(page), (target, name, odd, page.status)


def test_no_odd_id_action_or_field_breaks_a_change(app, busy, reader):
    before = app.jobs.list()
    for odd in ODD:
        text = quote(odd, safe="").replace(".", "%2E")
        pages = [reader.open(f"/{each}/{text}", None) for each in ("jobs", "events", "sagas")]
        targets = [path.format(id=1, action=text) for path in CHANGES if "{action}" in path]
        targets += [f"/jobs/{text}/retry", f"/sagas/{text}/abort", f"/sagas/2/give-up?job={text}"]
        targets += [f"/{each}?name={text}" for each in ("schedule/run", "schedule/pause")]
        targets += [f"/projections/resume?name={text}"]
        pages += [reader.post(target, None) for target in targets]
        assert all(page.status in (400, 404, 409) for page in pages), odd
        pages += [
            reader.post(f"/queues/pause?name={text}", None),
            reader.post(f"/queues/resume?name={text}", None),
            reader.post("/jobs/chosen/retry", None, id=odd),
            reader.post("/jobs/all/retry?name=none", None, after=odd, changed=0),
            reader.post("/jobs/all/retry?name=none", None, after="[9]", changed=odd),
        ]
        assert all(map(is_answered, pages)), odd
    assert app.jobs.list() == before


def test_a_secret_stays_masked_wherever_its_jobs_error_is_repeated(app, reader):
    class Hired(Event):
        name: str

    class Enrol(Command):
        password: str
        padding: str

    @app.command
    def enrol(command: Enrol) -> None:
        raise Permanent(f"refused {command.password}")

    @app.subscriber
    def alert(event: JobDied) -> None: ...

    @app.saga(key="name")
    class Hiring(Saga):
        @starts
        def hired(self, event: Hired) -> Enrol:
            return Enrol(password="open" + "sesame", padding="x" * 9000)

    app.publish(Hired(name="Ann"))
    app.drain()
    targets = ["/jobs", "/dead", "/events", "/sagas", "/sagas/1"]
    targets += [f"/{kind}/{each}" for kind in ("jobs", "events") for each in reader.ids(f"/{kind}")]
    shown = {target: reader.open(target).text for target in targets}
    assert all("refused ••••••" in shown[target] for target in targets[:5])
    assert not [target for target, text in shown.items() if "opensesame" in text]
