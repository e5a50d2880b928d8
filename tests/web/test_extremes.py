"""Large payloads, large maps, look-alike names, and a database that does not answer."""

import types

import pytest

from ensue import Event, Permanent
from ensue.web import site
from support.waiting import wait_until

pytestmark = pytest.mark.only("sqlite")

SECRET = "sk_live_opensesame"


def test_a_change_takes_a_queue_in_its_exact_case(app, reader):
    note = app.task(lambda: None, name="note", queue="mail")
    usual, odd = note.enqueue().id, note.using(queue="Mail").enqueue().id
    app.drain()
    assert len(reader.ids("/jobs", queue="MAIL")) == 1

    reader.press(reader.open("/jobs/all/delete", queue="Mail"), "Delete")
    assert [job.id for job in app.jobs.list()] == [usual] != [odd]


@pytest.mark.parametrize("value", ['say "hi"', "YWJj==", "a=b", "it's"])
def test_an_argument_is_found_however_it_is_quoted(app, reader, value):
    note = app.task(lambda text: None, name="note")
    note.enqueue_many([(value,), ("other",)])
    for given in (f"text={value}", f'text = "{value}"', f'"{value}"'):
        assert len(reader.ids("/jobs", argument=given)) == 1


@pytest.mark.parametrize("jobs", [1, 12])
def test_a_secret_at_the_end_of_a_large_payload_stays_hidden(app, client, jobs):
    @app.task
    def upload(data: dict) -> None:
        raise Permanent(f"Refused {data['api_key']}")

    data = {f"field_{n}": n for n in range(30)} | {"rows": [{"n": "x" * 50}] * 4000}
    upload.enqueue_many([(data | {"api_key": SECRET},)] * jobs)
    app.drain()
    for path in ("/jobs", "/jobs/1", "/dead", "/events", "/events/1"):
        page = client.get(path).text
        assert "Permanent" in page and SECRET not in page, path


def test_a_search_goes_on_from_the_row_where_its_time_ran_out(app, reader, tune):
    tune(SEARCHING=0)
    note = app.task(lambda text: None, name="note")
    note.enqueue_many([("needle" + "." * 130_000,)] * 7)
    assert len(list(reader.pages("/jobs", search="needle"))) == 4
    assert len(set(reader.ids("/jobs", search="needle"))) == 7
    note.enqueue_many([("small",)] * 7)
    assert len(list(reader.pages("/jobs", search="small"))) == 1


def test_a_large_map_is_drawn_while_pages_go_on_answering(app, client):
    kinds = [types.new_class(f"Stage{n}", (Event,)) for n in range(30)]
    for n in range(60):

        def react(event):
            pass

        react.__annotations__ = {"event": kinds[n % 30], "return": kinds[n * 7 % 30]}
        app.subscriber(react, name=f"react_{n}")

    assert "Drawing" in client.get("/map").text
    wait_until(lambda: "react_59" in client.get("/map").text, timeout=60)


def test_a_database_that_does_not_answer_is_unhealthy(app, client, gate, monkeypatch):
    monkeypatch.setattr(site, "_PAGE_TIMEOUT", 0.1)
    app._database.declare(lambda tx: gate.wait())
    assert client.get("/health").status_code == 503
