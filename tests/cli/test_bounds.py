"""`ensue worker`: its filters, its memory bound and its progress bar."""

import os
import pty
from contextlib import suppress

import psutil
import pytest

from ensue import ConfigurationError
from ensue.worker import memory

on_sqlite = pytest.mark.only("sqlite")

SHOP = """
    import os
    import ensue
    app = ensue.App()
    kept = []

    @app.task
    def leak() -> int:
        kept.append(b"x" * 200 * 2**20)
        return os.getpid()

    @app.task
    def note() -> int:
        return os.getpid()
"""
TIGHT = ("--max-memory", "200 MiB", "--concurrency", 1)


@pytest.fixture
def shop(project):
    return project.write(SHOP)


@on_sqlite
def test_a_burst_stops_at_its_memory_bound_and_keeps_nothing(project, shop):
    shop.leak.enqueue_many([()] * 3)
    result = project.run("worker", "--burst", *TIGHT)
    assert (result.returncode, "max_memory of 200 MiB" in result.stderr) == (0, True)
    left = [(job.state, job.attempts) for job in shop.app.jobs.list()]
    assert left == [("ready", 0), ("ready", 0), ("succeeded", 1)]


@on_sqlite
def test_a_lasting_worker_that_grows_too_large_is_replaced(project, shop):
    jobs = shop.leak.enqueue_many([()] * 2)
    worker = project.worker(*TIGHT)
    assert len({shop.app.jobs.wait(job.id, 60).result for job in jobs}) == 2
    assert worker.poll() is None


@on_sqlite
def test_a_bound_that_nothing_fits_is_an_error(project, shop):
    shop.note.enqueue()
    result = project.run("worker", "--max-memory", "1M", "--processes", 2)
    assert result.returncode == 1
    assert 1 <= result.stderr.count("before running any job") <= 2
    with pytest.raises(ConfigurationError, match="Raise max_memory"):
        shop.app.drain(max_memory=1000)
    assert shop.app.jobs.get(1).state == "ready"


@on_sqlite
def test_a_burst_keeps_to_its_names_and_groups(project, shop):
    for group in ("eu", "us", "asia", None):
        shop.note.using(group=group).enqueue()
    shop.leak.using(group="eu").enqueue()
    filters = "--name note --group eu,us --exclude-group us,none --batch-size 1"
    result = project.run("worker", "--burst", *filters.split())
    assert [job.id for job in shop.app.jobs.list(state="succeeded")] == [1]
    assert "1/1" not in result.stderr  # no terminal, so no bar


@on_sqlite
def test_a_terminal_gets_a_progress_bar(project, shop):
    shop.note.enqueue_many([()] * 5)
    shop.note.using(group="later").enqueue()
    shop.note.using(delay=3600).enqueue()
    ours, theirs = pty.openpty()
    shown = b""
    with project._spawn(("worker", "--burst", "--exclude-group", "later"), None, stderr=theirs):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while part := terminal.read(4096):
                shown += part
    assert b"....] 0/5" in shown
    assert shown.rstrip().endswith(b"####] 5/5")


@pytest.mark.parametrize(
    ("given", "size"),
    [(4096, 4096), ("4096", 4096), ("512M", 2**29), (" 1 GiB ", 2**30), ("1.5gb", 3 * 2**29)],
)
def test_sizes(given, size):
    assert memory.bound(given) == size


def test_a_percentage_is_of_the_capacity():
    assert memory.bound("50 %") == memory.capacity() // 2


@pytest.mark.parametrize("given", ["", "0", "-1M", "101%", "lots", "1,5G", "5i", 0.9, True])
def test_what_is_no_size_is_refused(given):
    with pytest.raises(ConfigurationError, match="max_memory"):
        memory.bound(given)


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        (
            "0::/a/b",
            {"a/b/memory.max": "max", "a/memory.max": "2048\n", "memory.max": "4096"},
            2048,
        ),
        ("3:cpu:/\n2:memory:/docker/x", {"memory/memory.limit_in_bytes": "1024\n"}, 1024),
        ("0::/", {"memory.max": "max"}, None),
    ],
)
def test_capacity_is_the_tightest_limit_around_the_process(tmp_path, groups, files, limit):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.capacity(tmp_path) == (limit or psutil.virtual_memory().total)
