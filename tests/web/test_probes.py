"""/health and /metrics."""

import socket
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

import ensue
from ensue.jobs.core import Chore
from ensue.web import dashboard
from ensue.worker import report
from support.waiting import wait_until
from support.watching import sql


@pytest.fixture(autouse=True)
def prompt_reports(monkeypatch):
    monkeypatch.setattr(report, "_INTERVAL", 0.05)


def health(client, **query):
    response = client.get("/health", params=query)
    found = response.json()
    assert (response.status_code, found["status"]) in ((200, "ok"), (503, "bad"))
    return found


def metrics(client):
    response = client.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


def test_health_is_good_only_while_a_worker_does_every_chore(app, shop, client):
    before = health(client)
    assert before["stopped"] == list(before["chores"])
    assert {"route", "promote", "project", "fire schedules", "clean"} <= set(before["stopped"])
    with app.worker():
        wait_until(lambda: health(client)["status"] == "ok")
        figures = metrics(client)
        assert (figures["ensue_workers",], figures["ensue_chore_ok", "route"]) == (1, 1)
    assert health(client)["status"] == "bad"
    assert metrics(client)["ensue_workers",] == 0


def test_patience_suits_a_host_that_works_in_bursts(app, engine, client):
    assert health(client, patience="1h")["status"] == "bad"
    app.drain()
    assert health(client, patience="1h")["status"] == "ok"
    sql(engine, "UPDATE ensue_chores SET done_at = done_at - 7200000000 WHERE name = 'route'")
    found = health(client, patience="1h")
    assert found["stopped"] == ["route"]
    assert found["chores"]["route"]["idle"] >= 7200
    assert health(client, patience="3h")["status"] == "ok"


def test_a_chore_that_keeps_failing_is_named_until_it_recovers(app, client, reader):
    faults = ["the broom is broken"]

    def sweep(tx):
        if faults:
            raise RuntimeError(faults[0])
        return 0

    app._core.chores.append(Chore("sweep", "SELECT 0", sweep))
    with app.worker():
        wait_until(lambda: health(client)["stopped"] == ["sweep"])
        assert faults[0] in wait_until(lambda: health(client)["chores"]["sweep"]["error"])
        assert metrics(client)["ensue_chore_ok", "sweep"] == 0
        assert f"The sweep chore is failing: RuntimeError: {faults[0]}" in reader.open("/").text
        faults.clear()
        wait_until(lambda: health(client)["status"] == "ok")


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_database_that_is_away_gives_503_and_no_password(reader_of, scheme):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        app = ensue.App(f"{scheme}://shop:hunter2@127.0.0.1:{deaf.getsockname()[1]}/shop")
        reader = reader_of(dashboard(app, authorize=lambda _: True))
        assert "127.0.0.1" in health(reader.client)["error"]
        for path in ("/health", "/metrics", "/", "/jobs", "/jobs/1", "/map"):
            assert "hunter2" not in reader.open(path, 503).text


def test_metrics_count_attempts_queues_and_trouble(app, shop, client):
    assert metrics(client)["ensue_jobs", "mail", "ready"] == 0
    shop.order("A-1", "A-2")
    shop.broken.update(["greet", "refund"])
    shop.greet.enqueue("Ann")
    app.sagas.abort("Order", "A-1")
    app.drain()
    odd = 'a "b" \\ é'
    shop.greet.using(queue=odd, at=datetime(2020, 1, 1, tzinfo=UTC)).enqueue_many([("Bo",)] * 3)
    app.queues.pause(odd)
    app.publish_many([shop.Ordered(order_id="B")] * 4)
    expected = {
        ("ensue_attempts_total", "greet", "succeeded"): 2,
        ("ensue_attempts_total", "greet", "failed"): 1,
        ("ensue_jobs", "mail", "dead"): 1,
        ("ensue_jobs", odd, "ready"): 3,
        ("ensue_queue_paused", odd): 1,
        ("ensue_queue_paused", "mail"): 0,
        ("ensue_queue_wait_seconds", "mail"): 0,
        ("ensue_overdue_jobs",): 3,
        ("ensue_unrouted_events",): 4,
        ("ensue_projection_lag", "Sales"): 4,
        ("ensue_stuck_sagas",): 1,
    }
    figures = metrics(client)
    assert {key: figures.get(key) for key in expected} == expected
    assert figures["ensue_queue_wait_seconds", odd] > 365 * 86400
