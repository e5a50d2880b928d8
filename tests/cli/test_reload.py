"""`ensue worker --reload`."""

import os
import signal
from pathlib import Path

import pytest

from support import wait_until
from support.watching import log_kinds

pytestmark = pytest.mark.only("sqlite")

SHOP = """
    import time
    from pathlib import Path
    import ensue
    app = ensue.App()

    @app.task
    def version():
        return "v1"

    @app.task
    def hold():
        Path("held").touch()
        while not Path("released").exists():
            time.sleep(0.01)
"""


@pytest.fixture
def shop(project):
    return project.write(SHOP)


@pytest.fixture
def busy(project, shop):
    """A reloading worker in the middle of job 1."""
    shop.hold.enqueue()
    worker = project.worker("--reload", "--grace", "10m")
    wait_until((project.directory / "held").exists)
    return worker


def edit(module, old, new):
    """Keeps the file's time, as an edit within the same second does for Python's cache."""
    file = Path(module.__file__)
    before, draft = file.stat(), file.with_suffix(".tmp")
    draft.write_text(file.read_text().replace(old, new))
    os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
    draft.replace(file)


def says(worker, text, count=1):
    wait_until(lambda: worker.output().count(text) >= count)


def version(shop):
    return shop.app.jobs.wait(shop.version.enqueue().id, 30).result


def test_a_change_lets_running_jobs_finish_and_then_takes_effect(project, shop, busy):
    edit(shop, "v1", "v2")
    says(busy, "Stopping")
    (project.directory / "released").touch()

    assert version(shop) == "v2"
    assert log_kinds(shop.app, shop.app.jobs.get(1)) == ["created", "started", "completed"]
    assert f"{shop.__name__}.py has changed" in busy.output()


def test_a_syntax_error_is_shown_and_outlived(project, shop):
    edit(shop, "return", "re turn")
    worker = project.worker("--reload")
    says(worker, "when a file changes")
    assert "SyntaxError" in worker.output()

    edit(shop, "re turn", "return")
    assert version(shop) == "v1"

    edit(shop, "return", "re turn")
    says(worker, "when a file changes", 2)
    worker.terminate()
    assert worker.wait() == 0
    assert worker.children() == []


def test_sigterm_lets_running_jobs_finish_and_leaves_no_process(project, shop, busy):
    busy.terminate()
    says(busy, "Stopping")
    (project.directory / "released").touch()

    assert busy.wait() == 0
    assert busy.children() == []
    assert shop.app.jobs.get(1).state == "succeeded"


def test_ctrl_c_twice_gives_running_jobs_back_and_leaves_no_process(shop, busy):
    os.killpg(busy.pid, signal.SIGINT)
    wait_until(lambda: "Stopp" in busy.output())
    os.killpg(busy.pid, signal.SIGINT)

    assert busy.wait() == 0
    assert busy.children() == []
    assert "Traceback" not in busy.output()
    job = shop.app.jobs.get(1)
    assert job.state in ("ready", "scheduled")
    assert job.attempts == 0


def test_a_signal_during_a_restart_ends_it(shop, busy):
    edit(shop, "v1", "v2")
    says(busy, "Stopping")
    busy.terminate()

    assert busy.wait() == 0
    assert busy.children() == []
    assert busy.output().count("Serving") == 1


def test_it_does_not_wait_for_an_app_that_was_never_named(project):
    result = project.run("worker", "--reload")
    assert result.returncode == 1
    assert "--app" in result.stderr
