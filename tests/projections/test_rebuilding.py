"""Rebuilding and removing projections, from code and from the command line."""

import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ensue import App, ConfigurationError, InvalidState, NotFound, Projection, Retry, handles
from ensue.doctor import CHECKS, diagnose


@pytest.mark.pitfall("replay-effects")
def test_a_rebuild_repeats_no_side_effect(books):
    app, heard, steps = books.app, [], []
    app.listener(heard.append, on=books.Counted)
    app.subscriber(lambda event: books.Other(), on=books.Counted, name="react")
    books.publish(1, 2, 3)
    app.drain()
    before = app.jobs.count(name="react"), app.events.count(), len(heard)

    app.projections.rebuild(" ledger ", progress=lambda *step: steps.append(step))
    assert (books.rows(), steps[-1]) == ([1, 2, 3], (6, 6))
    app.drain()
    assert (app.jobs.count(name="react"), app.events.count(), len(heard)) == before == (3, 6, 3)


@pytest.mark.pitfall("replay-effects")
@pytest.mark.only("sqlite")
def test_a_projection_cannot_publish_nor_be_rebuilt_without_reset(books):
    app = books.app

    @app.projection(retry=Retry(times=0))
    class Chatty(Projection):
        @handles(on=books.Counted)
        def counted(self, event, tx):
            app.publish(
                books.Other(),
            )

    books.publish(0)
    app.drain()
    assert "cannot call Ensue" in app.projections.get(Chatty).error
    with pytest.raises(ConfigurationError, match="needs a reset"):
        app.projections.rebuild(Chatty)
    with app.transaction(), pytest.raises(InvalidState, match="outside this transaction"):
        app.projections.rebuild("ledger")
    assert app.events.count(type=books.Other) == 0


@pytest.mark.pitfall("replay-effects")
@pytest.mark.only("sqlite")
def test_nor_can_it_publish_through_its_own_connection(books):
    app = books.app

    @app.projection(retry=Retry(times=0))
    class Chatty(Projection):
        @handles(on=books.Counted)
        def counted(self, event, tx):
            app.publish(books.Other(), tx=tx)

    books.publish(1)
    app.drain()
    assert app.events.count(type=books.Other) == 0
    assert "cannot call Ensue" in app.projections.get(Chatty).error


def test_rebuilds_beside_live_workers_and_publishers(books, caplog):
    app = books.app
    app.projection(books.Book("twin"), name="twin")
    books.publish(*range(20))
    with app.worker(), app.worker(), ThreadPoolExecutor(2) as pool:
        for n in range(20, 26):
            rebuilds = [pool.submit(app.projections.rebuild, "ledger") for _ in range(2)]
            books.publish(n)
            for each in rebuilds:
                each.result()
        for name in ("ledger", "twin"):
            app.projections.wait(name, timeout=60)
    assert books.rows() == books.rows("twin") == list(range(26))
    assert [record.message for record in caplog.records] == []


@pytest.mark.only("postgresql", "mysql")
def test_a_rebuild_that_holds_its_checkpoint_holds_up_no_other_projection(books, monkeypatch):
    app, reset = books.app, books.ledger.reset
    app.projection(books.Book("twin"), name="twin")
    books.publish(1)
    app.drain()

    def meanwhile():
        books.publish(2)
        with app.worker():
            app.projections.wait("twin", timeout=30)

    def slow_reset(tx):
        reset(tx)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(meanwhile).result()

    monkeypatch.setattr(books.ledger, "reset", slow_reset)
    app.projections.rebuild("ledger")
    app.drain()
    assert books.rows() == books.rows("twin") == [1, 2]


def test_one_that_left_the_code_is_reported_and_removed_with_its_job(books, url):
    books.publish(1)
    with pytest.raises(InvalidState, match="still in this app"):
        books.app.projections.remove("ledger")
    with closing(App(url)) as newer:
        newer.task(lambda: None, name="other")
        newer.drain()
        (finding,) = diagnose(newer, skip=CHECKS.keys() - {"projections"})
        assert finding.cure.endswith("ensue projections remove ledger")
        newer.projections.remove("ledger")
        newer.drain()
        assert (newer.projections.list(), [j.state for j in newer.jobs.list()]) == (
            [],
            ["cancelled"],
        )
    with pytest.raises(NotFound, match="has been removed"):
        books.app.projections.rebuild("ledger")


@pytest.mark.only("sqlite")
def test_the_command_line(project, books):
    (project.directory / "fail-2").touch()
    books.publish(1, 2)
    books.app.drain()
    assert project.run("projections").stdout.split()[6:9] == ["ledger", "stopped", "1"]
    shown = json.loads(project.run("projections", "show", "ledger", "--json").stdout)
    assert "at position 2" in shown["error"]
    assert "after position 1" in project.run("projections", "resume", "ledger").stdout

    (project.directory / "fail-2").unlink()
    assert project.run("projections", "rebuild", "ledger", input="n\n").returncode == 1
    assert books.rows() == [1]
    screen, terminal = pty.openpty()
    app = f"--app={books.__name__}"
    command = [sys.executable, "-m", "ensue", app, "projections", "rebuild", "ledger", "-y"]
    subprocess.run(command, stderr=terminal, check=True, timeout=60)
    assert b"[####################] 3/3" in os.read(screen, 4096)
    os.close(screen), os.close(terminal)
    assert books.rows() == [1, 2]

    project.module = None
    assert "Removed ledger" in project.run("projections", "remove", "ledger", "-y").stdout
