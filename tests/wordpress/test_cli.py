"""`ensue wordpress`."""

import json
import os
import pty
import signal
import subprocess
import uuid
from contextlib import suppress

import pytest
from sqlalchemy import inspect, make_url

from ensue.wordpress.stored_actions import PAGE
from support import scheduler
from support.scheduler import ASYNC, LATER
from support.waiting import wait_until

APP = "import ensue\napp = ensue.App()\napp.hooks.add_action('sync', print)"
PASSWORD = "opensesame"
on_sqlite = pytest.mark.only("sqlite")


@pytest.fixture
def queue(queue, project):
    project.write(APP)
    return queue.install()


@pytest.fixture
def reader(queue):
    """The URL of a user who may only SELECT."""
    url = make_url(queue.url).set(username=f"reader_{uuid.uuid4().hex[:12]}", password=PASSWORD)
    with queue.connection.cursor() as admin:
        admin.execute(f"CREATE USER {url.username} IDENTIFIED BY '{PASSWORD}'")
        admin.execute(f"GRANT SELECT ON {url.database}.* TO {url.username}")
        yield url.render_as_string(hide_password=False)
        admin.execute(f"DROP USER {url.username}")


@on_sqlite
def test_a_copy_only_reads_and_says_that_php_will_still_run_them(project, queue, reader):
    queue.add()
    queue.add("unheard", schedule=scheduler.interval(60))
    queue.add("bad\x1b[2J", "[1,")
    queue.sql("DELETE FROM wp_options WHERE option_value = 'complete'")
    done = project.run("wordpress", "import", env={"ENSUE_WORDPRESS_URL": reader})
    assert (done.returncode, done.stderr) == (0, "")
    for expected in (
        "Left alone: action 3 (bad\\x1b[2J)",
        "Imported 2 actions: 1 recurring, 1 waiting.",
        "PHP will still run these actions",
        "a callback for their hook: unheard.",
        "wp action-scheduler migrate",
    ):
        assert expected in done.stdout


@on_sqlite
def test_refusals_name_the_cure_and_never_the_password(project, queue, reader):
    queue.add()
    for cure, arguments in {
        "Grant that": [reader, "--move"],
        "Check that the server": [reader.replace(PASSWORD, f"{PASSWORD}2")],
        "begins with mysql": [reader.replace("mysql", "postgresql", 1)],
        "is blank": [reader, "--hook", ""],
    }.items():
        done = project.run("wordpress", "import", *arguments)
        assert done.returncode == 1 and cure in done.stderr
        assert PASSWORD not in done.stdout + done.stderr
    assert (queue.statuses(), project.app.jobs.count()) == (["pending"], 0)


@on_sqlite
def test_a_dry_run_changes_neither_side_and_foretells_the_json(project, queue, engine):
    queue.add(group="shop")
    queue.add(group="shop", claim_id=1)
    queue.add(group="shop", status="complete")
    queue.add("other", group="shop")
    queue.add()
    command = ["wordpress", "import", queue.url, "--move", "--json", "--history", "--logs"]
    command += ["--prefix", "wp_", "--hook", "sync,more", "--group", "shop"]
    before = queue.rows(), queue.rows("logs")
    foretold = json.loads(project.run(*command, "--dry-run").stdout)
    assert (queue.rows(), queue.rows("logs")) == before
    assert inspect(engine).get_table_names() == []
    assert foretold == json.loads(project.run(*command).stdout)
    assert foretold == {
        "imported": {"waiting": 1, "succeeded": 1},
        "already": 0,
        "moved": 1,
        "left": [{"id": 2, "hook": "sync", "reason": "a PHP runner has claimed it"}],
        "hooks": ["sync"],
    }


@on_sqlite
def test_a_terminal_gets_a_progress_bar(project, queue):
    queue.add_many([("sync", "[]", LATER, ASYNC)] * (PAGE + 1))
    ours, theirs = pty.openpty()
    with project._spawn(["wordpress", "import", queue.url], None, stdout=theirs, stderr=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert b"#.] 1,000/1,001\r" in shown and b"#] 1,001/1,001\r\nImported 1,001" in shown


HANGS = """
    import os, pathlib, time
    import ensue
    from ensue.wordpress import landing

    app, store, pages = ensue.App(), landing.store, []

    def hang_before_the_second_commit(*args):
        store(*args)
        pages.append(None)
        if len(pages) == 2:
            pathlib.Path("hanging").touch()
            time.sleep(100)

    if "HANG" in os.environ:
        landing.store = hang_before_the_second_commit
"""


def interrupt_and_finish(project, queue, number, *options):
    """Returns what the interrupted command said."""
    app, count = project.write(HANGS).app, PAGE + 5
    queue.add_many(("sync", f"[{n}]", LATER, ASYNC) for n in range(count))
    command = ["wordpress", "import", queue.url, *options]
    with project._spawn(command, {"HANG": "1"}, stderr=subprocess.PIPE) as process:
        try:
            wait_until((project.directory / "hanging").exists)
        finally:
            process.send_signal(number)
        said = process.stderr.read()
    assert process.returncode and app.jobs.count() == PAGE
    assert "Imported 5 actions" in project.run(*command).stdout
    found = app.actions.get_scheduled(limit=None)
    assert sorted(each.args for each in found) == [[n] for n in range(count)]
    assert set(queue.statuses()) == {"canceled" if options else "pending"}
    return said


@on_sqlite
@pytest.mark.parametrize("options", [[], ["--move"]], ids=["copy", "move"])
def test_ctrl_c_loses_and_doubles_nothing(project, queue, options):
    said = interrupt_and_finish(project, queue, signal.SIGINT, *options)
    assert "Run it again" in said and "Traceback" not in said


@on_sqlite
def test_killing_a_copy_loses_and_doubles_nothing(project, queue):
    interrupt_and_finish(project, queue, signal.SIGKILL)


def test_killing_a_move_loses_and_doubles_nothing(project, queue):
    interrupt_and_finish(project, queue, signal.SIGKILL, "--move")


def settings(source):
    return json.JSONDecoder().raw_decode(source[source.index('{\n  "events"') :])[0]


@on_sqlite
def test_the_plugin_needs_no_app(project):
    options = [
        "--event",
        "user-registered",
        "--hook",
        "order_paid:order_id,_,total",
        "--hook",
        "up",
    ]
    source = project.run(
        "wordpress", "plugin", *options, "--post-to", "https://a.example/wp"
    ).stdout
    assert source.startswith("<?php")
    assert settings(source) == {
        "events": ["UserRegistered"],
        "hooks": {"order_paid": ["order_id", "_", "total"], "up": []},
        "post_to": "https://a.example/wp",
    }
    assert project.run("wordpress", "plugin", "--event", "none", "-o", "mine.php").returncode == 0
    assert settings((project.directory / "mine.php").read_text())["events"] == []
    for cure, options in {"Choose among": ["--event", "odd"], "--output": ["-o", "a/b/c"]}.items():
        assert cure in project.run("wordpress", "plugin", *options).stderr


@on_sqlite
def test_the_plugin_has_the_hooks_of_the_chosen_site(project):
    project.write("""
        import ensue
        from ensue.wordpress import Site
        shop = Site(name="shop")
        shop.forward("order_paid", args=["order_id"])
        app = ensue.App()
        app.include(shop)
        app.include(Site(name="blog"))
    """)
    assert "--site. The app has: shop, blog" in project.run("wordpress", "plugin").stderr
    project.run("wordpress", "plugin", "--site", "shop", "--output", "mu-plugins")
    (file,) = (project.directory / "mu-plugins").iterdir()
    assert file.name == "ensue.php"
    assert settings(file.read_text())["hooks"] == {"order_paid": ["order_id"]}
