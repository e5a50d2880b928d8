"""`ensue sagas`, with only the database to go by."""

import json

import pytest

from ensue import Event, Saga, starts

pytestmark = pytest.mark.only("sqlite")


def test_looking_at_and_repairing_a_stuck_saga(w, project):
    w.begin(do=("a",))
    w.drain()
    assert project.run("sagas", "abort", "Flow", "A", "--reason", "no\x1b[2J").returncode == 0
    w.broken = {"undo a"}
    w.exhaust_retries()
    listed = project.run("sagas", "--status", "stuck").stdout
    assert "Flow" in listed and "\x1b" not in listed
    assert "undo a is broken" in project.run("sagas", "show", "Flow", " A ").stdout
    assert project.run("sagas", "resume", "Flow", "A").stdout == "Flow A is compensating.\n"
    w.exhaust_retries()

    assert project.run("sagas", "abort", "Flow", "A", input="n\n").returncode
    assert w.saga.status == "stuck"
    assert project.run("sagas", "abort", "Flow", "A", "--yes").returncode == 0
    shown = json.loads(project.run("sagas", "show", "Flow", "A", "--json").stdout)
    assert (shown["status"], shown["given_up"]) == ("aborted", ["Undo"])
    assert [entry["kind"] for entry in shown["history"]] == w.kinds


class Seated(Event):
    row: str
    seat: int


def test_a_key_of_several_parts_is_typed_as_it_is_listed(app, project):
    @app.saga(key=("row", "seat"))
    class Seat(Saga):
        @starts
        def seated(self, event: Seated): ...

    app.publish(Seated(row="F", seat=7))
    app.drain()
    assert '["F", 7]' in project.run("sagas").stdout
    assert "running" in project.run("sagas", "show", "Seat", '["F", 7]').stdout
    missing = project.run("sagas", "show", "Seat", "G")
    assert missing.returncode and "no saga Seat:G" in missing.stderr
