"""`ensue worker`: its options, and how it starts and stops."""

import os
import signal

import pytest

from ensue import ConfigurationError
from ensue.spoken import duration
from support import processes, wait_until

on_sqlite = pytest.mark.only("sqlite")

SHOP = """
    import logging, os, time
    from pathlib import Path
    import ensue
    app = ensue.App()

    @app.lifespan
    def resources():
        if Path("broken").exists():
            raise RuntimeError("cannot start")
        yield

    @app.task
    def note():
        logging.info("noted")

    @app.task
    def hold():
        Path("held").touch()
        while not Path("released").exists():
            time.sleep(0.01)

    @app.task
    def leave():
        os._exit(3)
"""


@pytest.fixture
def shop(project):
    return project.write(SHOP)


def ready(worker, count=1):
    wait_until(lambda: worker.output().count("is ready") >= count)
    return worker


@pytest.fixture
def busy(project, shop):
    """A worker in the middle of job 1."""
    shop.hold.enqueue()
    worker = project.worker("--grace", "10m")
    wait_until((project.directory / "held").exists)
    return worker


def test_a_burst_runs_what_is_due_and_leaves(project, shop):
    shop.note.enqueue_many([()] * 20)
    shop.note.using(delay=3600).enqueue()

    result = project.run("worker", "--burst", "--processes", 2)

    assert result.returncode == 0, result.stderr
    assert (result.stderr.count("is ready"), result.stderr.count("noted")) == (2, 20)
    status = shop.app.status()
    assert (status.jobs["succeeded"], status.jobs["scheduled"], status.workers) == (20, 1, [])


@on_sqlite
def test_a_quiet_worker_serves_its_queues_and_still_fills_their_logs(project, shop):
    for queue in "abcd":
        shop.note.using(queue=queue).enqueue()

    options = ("--queue", "a, b", "--queue", "c", "--log-level", "WARNING")
    assert project.run("worker", "--burst", *options).stderr == ""

    assert [job.queue for job in shop.app.jobs.list(state="ready")] == ["d"]
    assert "noted" in [line.message for line in shop.app.jobs.log(1)]


@on_sqlite
def test_the_apps_own_log_format_is_kept(project):
    shop = project.write(
        SHOP + '    if os.getenv("STYLE"): logging.basicConfig(format="> %(msg)s")'
    )
    shop.note.enqueue()
    output = project.run("worker", "--burst", env={"STYLE": "1"}).stderr
    assert [line for line in output.splitlines() if "noted" in line] == ["> noted"]


@on_sqlite
@pytest.mark.parametrize("most", [0, 1, 5])
def test_max_jobs_is_shared_by_the_processes(project, shop, most):
    shop.note.enqueue_many([()] * 20)
    assert project.run("worker", "--max-jobs", most, "--processes", 2).returncode == 0
    assert shop.app.jobs.count(state="succeeded") == most


@on_sqlite
def test_max_jobs_outlives_a_replacement(project, shop):
    shop.leave.enqueue()
    result = project.run("worker", "--max-jobs", 2)
    assert (result.returncode, result.stderr.count("exited with code 3")) == (0, 2)


@on_sqlite
def test_max_time_ends_a_run_whose_processes_keep_being_replaced(project, shop):
    (project.directory / "broken").touch()
    assert project.run("worker", "--max-time", "1.5s").returncode == 0


@on_sqlite
def test_a_process_that_cannot_start_is_tried_again(project, shop):
    (project.directory / "broken").touch()
    job, worker = shop.note.enqueue(), project.worker()
    wait_until(lambda: worker.output().count("RuntimeError: cannot start") >= 2)
    (project.directory / "broken").unlink()
    assert shop.app.jobs.wait(job.id, 30).state == "succeeded"


@on_sqlite
def test_a_burst_that_cannot_start_gives_up(project, shop):
    (project.directory / "broken").touch()
    result = project.run("worker", "--burst")
    assert result.returncode == 1
    assert "RuntimeError: cannot start" in result.stderr


@on_sqlite
def test_a_child_that_is_told_to_stop_is_replaced(project, shop):
    worker = ready(project.worker())
    (first,) = worker.children()
    first.terminate()
    (second,) = ready(worker, 2).children()
    assert second.pid != first.pid


@on_sqlite
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)],
)
def test_one_signal_lets_running_jobs_finish(project, shop, busy, send, number):
    (child,) = busy.children()
    send(busy.pid, number)
    wait_until(lambda: "Stopping" in busy.output())
    (project.directory / "released").touch()

    assert busy.wait() == 0
    assert [line.kind for line in shop.app.jobs.log(1)] == ["created", "started", "completed"]
    assert "Traceback" not in busy.output()
    assert not processes.is_alive(child)


@on_sqlite
def test_a_second_signal_gives_running_jobs_back(shop, busy):
    busy.terminate()
    wait_until(lambda: "Stopping" in busy.output())
    busy.terminate()

    assert busy.wait() == 0
    job = shop.app.jobs.get(1)
    assert job.state in ("ready", "scheduled")
    assert job.attempts == 0
    assert "outlasted" not in busy.output()


@on_sqlite
def test_ctrl_c_while_children_are_starting_is_quiet(project, shop):
    worker = project.worker("--processes", 2)
    wait_until(worker.children)
    os.killpg(worker.pid, signal.SIGINT)
    assert worker.wait() == 0
    assert "Traceback" not in worker.output()


@on_sqlite
def test_a_child_that_outlasts_its_grace_is_killed_and_rescued(shop, busy):
    (child,) = busy.children()
    child.suspend()
    busy.terminate()
    wait_until(lambda: "Stopping" in busy.output())
    busy.terminate()

    assert busy.wait() == 0
    assert not processes.is_alive(child)
    assert "interrupted" in [line.kind for line in shop.app.jobs.log(1)]
    assert shop.app.jobs.get(1).state == "ready"


@on_sqlite
def test_children_finish_and_leave_when_the_supervisor_is_killed(project, shop, busy):
    children = busy.children()
    busy.send_signal(signal.SIGKILL)
    wait_until(lambda: "supervisor is gone" in busy.output())
    (project.directory / "released").touch()

    processes.wait_for_exit(children)
    assert shop.app.jobs.get(1).state == "succeeded"
    assert not shop.app.status().workers


@on_sqlite
@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("processes", 0),
        ("concurrency", 0),
        ("max-time", "soon"),
        ("lease", 0),
        ("queue", ""),
        ("name", "nope"),
    ],
)
def test_a_bad_option_is_refused_by_name(project, shop, option, value):
    result = project.run("worker", f"--{option}", value)
    assert result.returncode != 0
    assert option in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (".5", 0.5), (" 5M ", 300), ("2 hours", 7200), ("1h 30m", 5400), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert duration(text) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "1.2.3", "5 months", "1h30", "1:30"])
def test_what_is_no_duration_is_refused(text):
    with pytest.raises(ConfigurationError):
        duration(text)
