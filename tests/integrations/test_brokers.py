"""Relaying and taking in, on real brokers with a plain client on the other side."""

import asyncio
import json
import logging
import re
import signal
import socket
import subprocess
import sys
import threading
import uuid
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import psutil
import pytest
from faststream.redis import RedisBroker

from ensue import App, ConfigurationError, Event, Retry, current_job
from ensue.doctor import diagnose
from ensue.integrations.brokers import Broker, Unreadable
from ensue.integrations.brokers.adapter import adapter_for
from ensue.testing import isolated
from ensue.web import health
from support.brokers import BROKERS, PASSWORD
from support.waiting import wait_until
from support.watching import sql

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
QUICKLY = Retry(times=10_000, delay=0.2, max_delay=1)
NOWHERE = "redis://127.0.0.1:1"  # for brokers that are built and never run


class Ordered(Event, name="shop.Ordered", aliases=["Bought"]):
    n: int


class Paid(Event, name="shop.Paid", version=2):
    n: int
    note: str = ""

    @classmethod
    def upcast(cls, data, version):
        return {"n": data["number"]}


def on(*kinds):
    return pytest.mark.parametrize("server", kinds or BROKERS, indirect=True)


@pytest.fixture(scope="session")
def started():
    with ExitStack() as stack:
        yield stack, {}


@pytest.fixture
def server(request, started):
    stack, servers = started
    if missing := BROKERS[request.param].missing_binaries():
        pytest.skip(f"no {request.param} server: install {' and '.join(missing)}")
    if request.param not in servers:
        servers[request.param] = stack.enter_context(BROKERS[request.param]())
    return servers[request.param]


@pytest.fixture
def make(tmp_path):
    """Makes an app with a broker. The same `database` again is like a new deploy."""
    apps = []

    def make(url, database="shop", max_payload=2**20, **options):
        apps.append(App(f"sqlite:///{tmp_path / database}.db", max_payload=max_payload))
        link = Broker(url, source="/shop", **options)
        apps[-1].include(link)
        return apps[-1], link

    yield make
    for app in apps:
        app.close()


@pytest.fixture
def inbound():
    return f"in-{uuid.uuid4().hex}"


@pytest.fixture
def outbound():
    return f"out-{uuid.uuid4().hex}"


def message(n, **changes):
    fields = {"specversion": "1.0", "id": str(n), "source": "/till", "type": "shop.Ordered"}
    return json.dumps({**fields, "data": {"n": n}, **changes}).encode()


def stored(app, cls=Ordered):
    return [record.event for record in app.events.list(type=cls, limit=None)][::-1]


def numbers(app):
    return [event.n for event in stored(app)]


def sent(server, channel):
    return list(map(json.loads, server.read(channel)))


def errands(app):
    found = app._database.read(lambda tx: health.check(tx, app._core, None))
    return [each for each in found if each.name in app._core.errands]


def drain_until(app, condition):
    return wait_until(lambda: (app.drain(), condition())[1])


@on()
def test_the_servers_listen_on_loopback_alone(server):
    leaders = [server._process, getattr(server, "_epmd", server._process)]
    listeners = [
        connection.laddr.ip
        for leader in leaders
        for connection in psutil.Process(leader.pid).net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert listeners and set(listeners) <= {"127.0.0.1", "::1"}


@on()
def test_a_plain_client_reads_what_is_relayed(server, make, outbound):
    app, link = make(server.url)
    link.relay(Paid, to=outbound)
    event_id = app.publish(Paid(n=1, note="naïve ☃"))
    app.publish(Ordered(n=2))
    app.drain()

    (found,) = sent(server, outbound)
    assert datetime.fromisoformat(found.pop("time")) == app.events.get(event_id).time
    assert found.pop("id")
    assert found == {
        "specversion": "1.0",
        "source": "/shop",
        "type": "shop.Paid",
        "datacontenttype": "application/json",
        "dataversion": 2,
        "data": {"n": 1, "note": "naïve ☃"},
    }


@on()
def test_what_a_plain_client_writes_is_stored_once(server, make, inbound):
    app, link = make(server.url)
    link.take(inbound, Ordered, Paid)
    server.put(
        inbound,
        message(1),
        message(1),
        message(2, id="1", source="/other"),
        message(3, type="Bought", subject="ignored"),
        message(4, type="shop.Paid", data={"number": 4}),
        message(5, type="shop.Paid", dataversion="2"),
        message(6, data=None, data_base64="eyJuIjo2fQ=="),
    )
    drain_until(app, lambda: 6 in numbers(app))
    server.put(inbound, message(1), message(7))
    drain_until(app, lambda: 7 in numbers(app))

    assert numbers(app) == [1, 2, 3, 6, 7]
    assert stored(app, Paid) == [Paid(n=4), Paid(n=5)]
    wait_until(lambda: server.owed(inbound) == 0)


@on()
def test_what_cannot_be_read_is_a_dead_letter_once_and_can_be_retried(server, make, inbound):
    app, link = make(server.url, max_payload=1000)
    link.take(inbound, Ordered)
    hopeless = [
        b"\xff\x00 not JSON",
        b"",
        b"[" * 5000,
        message(1, id=""),
        message(2, specversion="0.3"),
        message(3, data={"n": "three"}),
        message(4, dataversion=9),
        message(5, data={"n": 5, "x": "?"}).replace(b"?", b"\xff"),
    ]
    curable = [
        message(6, type="shop.Paid", dataversion=2),
        message(7, data={"n": 7, "x": "x" * 1000}),
    ]
    server.put(inbound, *hopeless, *curable, *hopeless, *curable, message(8))
    drain_until(app, lambda: numbers(app) == [8])

    assert [event.body for event in stored(app, Unreadable)] == hopeless + curable
    dead = app.jobs.list(state="dead")
    assert len(dead) == 10
    assert "'shop.Paid' is not taken" in dead[1].error
    assert stored(app, Paid) == []
    wait_until(lambda: server.owed(inbound) == 0)

    app, link = make(server.url)
    link.take(inbound, Ordered, Paid)
    app.jobs.retry_all(state="dead")
    app.drain()
    assert (stored(app, Paid), numbers(app)) == ([Paid(n=6)], [8, 7])
    assert app.jobs.count(state="dead") == len(hopeless)


@on()
def test_nothing_is_lost_when_the_broker_stops_mid_stream(server, make, inbound, outbound, caplog):
    caplog.set_level(logging.INFO)
    app, link = make(server.url, reclaim_after=1)
    link.take(inbound, Ordered)
    link.relay(Paid, to=outbound, retry=QUICKLY, serial_by=lambda event: "all")
    late, late_link = make(server.url, "late")
    late_link.relay(Paid, to=f"{outbound}-late", retry=QUICKLY)
    chore = late.task(lambda: None, name="chore")
    stops = []

    @app.listener
    def stop_between_commit_and_acknowledgement(event: Ordered):
        if not stops:
            wait_until(lambda: app.jobs.count(state="succeeded") >= 5)
            app.publish_many(Paid(n=n) for n in range(5, 20))
            stops.append(server.stop())

    server.put(inbound, *map(message, range(450)))
    app.publish_many(Paid(n=n) for n in range(5))
    with app.worker(), ExitStack() as stack:
        try:
            wait_until(lambda: stops, timeout=60)
            app.publish_many(Paid(n=n) for n in range(20, 30))
            wait_until(lambda: [bool(each.error) for each in errands(app)] == [True, True])
            assert len(numbers(app)) < 450

            late.publish(Paid(n=0))
            stack.enter_context(late.worker(concurrency=1))
            assert late.jobs.wait(chore.enqueue().id, timeout=30).state == "succeeded"
            wait_until(lambda: errands(late)[0].error)
        finally:
            if stops:
                server.start()
        wait_until(lambda: len(numbers(app)) >= 450)
        wait_until(lambda: app.jobs.count(state="succeeded") == 30)
        wait_until(lambda: late.jobs.count(state="succeeded") == 2)
        wait_until(lambda: all(each.ok for each in errands(app) + errands(late)))

    assert sorted(numbers(app)) == list(range(450))
    firsts = {each["id"]: each["data"]["n"] for each in sent(server, outbound)}
    assert list(firsts.values()) == list(range(30))
    assert len(sent(server, f"{outbound}-late")) == 1
    assert "Pa55" not in caplog.text


@on()
@pytest.mark.only("sqlite")
def test_a_worker_killed_between_commit_and_acknowledgement(server, project, marks, inbound):
    module = project.write(f"""
        import threading
        from ensue import App, Event
        from ensue.integrations.brokers import Broker
        from support.watching import Marks

        app, marks = App(), Marks({str(project.directory)!r})
        link = Broker({server.url!r}, source="/shop", reclaim_after=0.5)
        app.include(link)

        class Ordered(Event, name="shop.Ordered"):
            n: int

        link.take({inbound!r}, Ordered)

        @app.listener
        def hang(event: Ordered):
            if not marks["committed"]:
                marks.add("committed")
                threading.Event().wait()
    """)
    server.put(inbound, *map(message, range(3)))
    worker = project.worker()
    marks.wait("committed")
    worker.kill()
    assert stored(module.app, module.Ordered)
    wait_until(lambda: server.owed(inbound) == 3)

    drain_until(module.app, lambda: server.owed(inbound) == 0)
    assert sorted(event.n for event in stored(module.app, module.Ordered)) == [0, 1, 2]


@on()
def test_a_wrong_password_is_reported_and_never_shown(server, make, outbound, caplog):
    caplog.set_level(logging.DEBUG)
    app, link = make(server.url.replace("Pa55", "Wr0ng"))
    link.relay(Paid, to=outbound)
    app.publish(Paid(n=1))
    app.drain()

    (job,), (errand,) = app.jobs.list(), errands(app)
    assert re.search("(?i)auth|refused|password", job.error)
    assert f"127.0.0.1:{server.port}" in errand.error
    assert f"relay to {outbound} on broker" in str(diagnose(app))
    assert "Wr0ng" not in f"{job} {app.jobs.log(job.id)} {errand} {caplog.text}"


@on()
def test_giving_up_on_a_silent_broker_leaves_nothing_behind(server, make, inbound, monkeypatch):
    app, link = make(server.url)
    link.take(inbound, Ordered)
    monkeypatch.setattr("ensue.integrations.brokers.link.TIMEOUT", 0.2)
    server.send_signal(signal.SIGSTOP)
    try:
        app.drain()
        assert "did not answer" in errands(app)[0].error
        wait_until(lambda: all(each.name != "ensue-broker" for each in threading.enumerate()))
        peers = [each.raddr.port for each in psutil.Process().net_connections() if each.raddr]
        assert server.port not in peers
    finally:
        server.send_signal(signal.SIGCONT)


@on("redis")
def test_a_broker_that_does_not_answer_holds_up_no_job(server, make, outbound, monkeypatch):
    app, link = make(server.url)
    link.relay(Paid, to=outbound)
    monkeypatch.setattr("ensue.integrations.brokers.link.TIMEOUT", 100)
    chore = app.task(lambda: None, name="chore", priority=-1)
    app.publish_many(Paid(n=n) for n in range(5))
    server.send_signal(signal.SIGSTOP)
    with app.worker(concurrency=1):
        try:
            wait_until(lambda: app.jobs.count(state="scheduled") == 5)
            assert app.jobs.wait(chore.enqueue().id, timeout=30).state == "succeeded"
        finally:
            server.send_signal(signal.SIGCONT)
        wait_until(lambda: len(sent(server, outbound)) == 5)


@on("redis")
@pytest.mark.only("postgresql")
def test_a_message_stays_with_the_broker_while_the_database_is_away(
    server, private_server, app, inbound, caplog
):
    link = Broker(server.url, source="/shop")
    link.take(inbound, Ordered)
    app.include(link)
    with app.worker():
        server.put(inbound, message(1))
        wait_until(lambda: numbers(app) == [1] and server.owed(inbound) == 0)
        private_server.stop()
        server.put(inbound, message(2), message(3))
        wait_until(lambda: "Cannot take from" in caplog.text)
        assert server.owed(inbound) == 2
        private_server.start()
        wait_until(lambda: server.owed(inbound) == 0)
        assert numbers(app) == [1, 2, 3]


@on("redis")
def test_what_was_taken_in_goes_on_with_its_trace_and_never_back(server, app, inbound, outbound):
    link = Broker(server.url, source="/shop")
    link.take(inbound, Ordered, Paid)
    link.relay(Ordered, Paid, to=inbound)
    link.relay(Event, to=outbound)
    app.include(link)

    @app.subscriber
    def pay(event: Ordered) -> Paid:
        assert current_job().meta["cloudevent"]["source"] == "/till"
        return Paid(n=event.n)

    server.put(inbound, message(1, traceparent=TRACE), b"\0\xff")
    drain_until(app, lambda: len(server.read(inbound)) >= 3 and server.owed(inbound) == 0)

    assert (numbers(app), stored(app, Paid)) == ([1], [Paid(n=1)])
    assert [json.loads(body)["type"] for body in server.read(inbound)[2:]] == ["shop.Paid"]
    found = {each["type"]: each for each in sent(server, outbound)}
    assert (found["shop.Ordered"]["source"], found["shop.Ordered"]["id"]) == ("/till", "1")
    assert found["shop.Paid"]["source"] == "/shop"
    assert found["shop.Paid"]["traceparent"] == found["shop.Ordered"]["traceparent"] == TRACE
    assert "broker.Unreadable" not in found


@on("redis")
def test_an_id_is_the_same_at_each_attempt_and_differs_between_databases(server, make, outbound):
    insert = "INSERT INTO ensue_events (name, payload, created_at) VALUES ('shop.Ordered', :p, 1)"
    for database in ("one", "two"):
        app, link = make(server.url, database)
        link.relay(Ordered, to=outbound)
        app._database.run(lambda tx: tx.execute(insert, p='{"n": 1}'))
        app.drain()
    app, link = make(server.url, "two")
    link.relay(Ordered, to=outbound)
    app.subscriptions.replay(f"broker.shop.Ordered-to-{outbound}")
    app.drain()

    one, two, again = sent(server, outbound)
    assert one["id"] != two["id"]
    assert two == again


@on("redis")
def test_a_throwaway_database_leaves_the_broker_alone(server, make, inbound, outbound):
    app, link = make(server.url)
    link.take(inbound, Ordered)
    link.relay(Paid, to=outbound)
    server.put(inbound, message(1))
    with isolated(app) as test:
        app.publish(Paid(n=1))
        assert test.drain() == 1
        assert test.events() == [Paid(n=1)]
    app.drain()
    assert (numbers(app), sent(server, outbound)) == ([1], [])


@on("redis")
def test_other_shapes_of_redis_entry(server, make, inbound):
    async def publish_in_its_envelope():
        async with RedisBroker(server.url) as broker:
            await broker.publish(message(1), stream=inbound)

    app, link = make(server.url)
    link.take(inbound, Ordered)
    asyncio.run(publish_in_its_envelope())
    with server.client() as client:
        client.xadd(inbound, {"a": "1", "b": "2"})
        client.xadd(inbound, {"event": b"x" * 5 * 2**20})
    app.drain()

    assert numbers(app) == [1]
    fields, huge = stored(app, Unreadable)
    assert fields.body == b"a: 1\nb: 2"
    assert (len(huge.body), huge.size) == (4 * 2**20, 5 * 2**20)
    assert "only its start was kept" in app.jobs.list(state="dead")[0].error


@on()
def test_a_deleted_channel_is_made_again(server, make, inbound, outbound, monkeypatch):
    monkeypatch.setattr("ensue.worker.errands._PAUSE_AFTER_FAILURE", 0.05)
    app, link = make(server.url)
    link.take(inbound, Ordered)
    link.relay(Ordered, to=outbound, retry=QUICKLY)
    server.put(inbound, message(1))
    with app.worker():
        wait_until(lambda: app.jobs.count(state="succeeded") == 1)
        server.delete(inbound)
        server.delete(outbound)
        server.put(inbound, message(2))
        wait_until(lambda: app.jobs.count(state="succeeded") == 2)
    assert numbers(app) == [1, 2]
    assert [each["id"] for each in sent(server, outbound)] == ["2"]


@on("redis")
def test_a_primary_that_turns_replica_is_hung_up_on(server, make, outbound):
    app, link = make(server.url)
    link.relay(Paid, to=outbound, retry=Retry(times=0))
    with app.worker(), server.client() as client, socket.socket() as closed:
        first = wait_until(lambda: link._outlets[outbound]._connection)
        closed.bind(("127.0.0.1", 0))
        client.replicaof(*closed.getsockname())
        try:
            app.publish(Paid(n=1))
            wait_until(lambda: first.failure)
        finally:
            client.replicaof("no", "one")


@on()
def test_a_drain_takes_the_backlog_and_ends_though_more_keeps_coming(server, make, inbound):
    app, link = make(server.url)
    link.take(inbound, Ordered)
    server.put(inbound, *map(message, range(650)))
    coming = iter(range(650, 5000))

    @app.listener
    def never_fall_silent(event: Ordered):
        if event.n % 50 == 0:
            server.put(inbound, *(message(next(coming)) for _ in range(50)))

    app.drain()
    assert numbers(app)[:650] == list(range(650))
    assert len(numbers(app)) <= 650 + 2 * 200


@on("redis")
def test_a_drain_takes_a_backlog_that_redis_cannot_count(server, make, inbound):
    app, link = make(server.url)
    link.take(inbound, Ordered)
    server.put(inbound, *map(message, range(450)))
    with server.client() as client:
        client.xdel(inbound, client.xrange(inbound)[-2][0])
    app.drain()
    assert len(numbers(app)) == 449


@on("nats", "rabbitmq")
def test_a_message_that_is_too_large_fails_alone(server, make, outbound):
    app, link = make(server.url, max_payload=2**22)
    link.relay(Paid, to=outbound, retry=Retry(times=0))
    app.publish(Paid(n=0))
    app.drain()
    room = 2**20 - len(server.read(outbound)[0])
    over = room + 10 if server.url.startswith("amqp") else room - 10  # NATS counts headers
    notes = ["x" * over, "x" * (room - 300), *[""] * 8]
    app.publish_many(Paid(n=n, note=note) for n, note in enumerate(notes))
    app.drain(concurrency=4)

    assert sorted(each["data"]["n"] for each in sent(server, outbound)) == list(range(10))
    (job,) = app.jobs.list(state="dead")
    size, limit = map(int, re.findall(r"\b\d{7}\b", job.error.replace(",", "")))
    assert size > limit == 2**20


@on()
def test_an_event_with_a_long_id_is_relayed(server, make, inbound, outbound):
    app, link = make(server.url)
    link.take(inbound, Ordered)
    link.relay(Ordered, to=outbound)
    ids = ["é" * 130, "a" * 999 + "1", "a" * 999 + "2"]
    server.put(inbound, *(message(1, id=each) for each in ids))
    drain_until(app, lambda: len(numbers(app)) == 3)
    assert [each["id"] for each in sent(server, outbound)] == ids


@on("rabbitmq")
def test_an_unroutable_message_fails_until_a_queue_is_bound(server, make, outbound):
    async def bind(channel):
        await (await channel.declare_queue(outbound, durable=True)).bind("amq.topic", outbound)

    app, link = make(server.url, exchange="amq.topic")
    link.relay(Paid, to=outbound, retry=Retry(times=0))
    app.publish(Paid(n=1, note="private"))
    app.drain()
    (job,) = app.jobs.list(state="dead")
    assert "no queue took the message" in job.error
    assert "private" not in job.error

    server.run(bind)
    app.jobs.retry(job.id)
    app.drain()
    assert len(sent(server, outbound)) == 1


def test_kafkas_objects_can_be_built():
    settings = Broker("kafka://127.0.0.1:1", source="/shop")._settings
    built = adapter_for(settings.address)(settings, "orders").broker
    assert built._connection_kwargs["acks"] == "all"
    assert built._connection_kwargs["bootstrap_servers"] == ["127.0.0.1:1"]


@pytest.mark.parametrize(
    "url",
    [
        f"amqp://user:{PASSWORD}@host",
        "amqp://user:12/Pa55@host",
        "http://user:Pa55@host",
        "kafka://user:Pa55@host",
        "nats://user:Pa55@",
        None,
    ],
)
def test_a_bad_url_is_refused_and_not_repeated(url):
    with pytest.raises(ConfigurationError) as caught:
        Broker(url, source="/shop")
    assert "Pa55" not in f"{caught.value} {caught.value.__context__}"


@pytest.mark.parametrize(
    ("mistake", "cure"),
    [
        (lambda link: link.take("orders"), "one or more Event classes"),
        (lambda link: link.take(Ordered, "orders"), "one or more Event classes"),
        (lambda link: link.relay(Paid, to=""), "queue, subject, stream or topic"),
        (lambda link: link.relay(Paid, to="x", retries=1), "Try: retry"),
        (lambda link: Broker(NOWHERE, source=""), "source must be"),
        (lambda link: Broker(NOWHERE, source="/shop", exchange="x"), "Only RabbitMQ"),
    ],
)
def test_mistakes_are_named(mistake, cure):
    with pytest.raises(ConfigurationError, match=cure):
        mistake(Broker(NOWHERE, source="/shop"))


@pytest.mark.parametrize("package", ["faststream", "aio_pika"])
def test_a_missing_extra_gives_its_command(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ConfigurationError, match=r"pip install 'ensue\[rabbitmq\]'"):
        Broker("amqp://127.0.0.1:1", source="/shop")


def test_only_a_worker_imports_faststream():
    code = f"""import sys, ensue, ensue.integrations.brokers as b
b.Broker({NOWHERE!r}, source="/shop").take("orders", ensue.JobDied)
assert "faststream" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_documented_insert_publishes(app, engine):
    class OrderPlaced(Event):
        order_id: str
        total: int

    page = (Path(__file__).parents[2] / "docs/brokers.md").read_text(encoding="utf-8")
    (statement,) = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    seen = []
    app.subscriber(seen.append, on=OrderPlaced, name="see")
    app.migrate()
    for _ in range(2):
        with engine.begin() as connection:
            connection.exec_driver_sql(statement)
    app.drain()
    assert seen == [OrderPlaced(order_id="A-1", total=990)]
    assert sql(engine, "SELECT position FROM ensue_events") == [(1,)]
