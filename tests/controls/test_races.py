"""Keys, limits and batches, with several processes racing or dying."""

import pytest

from ensue import Batch, Rate
from support import wait_until

SOURCE = """
    import os, time
    from ensue import App, Batch, Event, Rate, current_job
    from support.watching import Marks

    app, marks = App(), Marks(os.path.dirname(__file__))

    class Moved(Event):
        key: int
        n: int

    def span(name, n):
        marks.add(name, n)
        time.sleep(0.003)
        marks.add(name, -n)

    @app.task(concurrency=3)
    def limited(n: int) -> None:
        span("limited", n)

    @app.task(rate=Rate(60, per=3600))
    def rated(n: int) -> None:
        marks.add("rated", n)

    @app.task(serial_by="key")
    def step(key: int, n: int) -> None:
        span(f"step{key}", n)

    @app.subscriber(serial_by="key")
    def track(event: Moved) -> None:
        span(f"track{event.key}", event.n)

    @app.task
    def report(batch: Batch) -> None:
        marks.add("report", batch.succeeded)

    @app.task
    def offer(n: int) -> None:
        once.using(unique=n % 3, delay=3600).enqueue()

    @app.task
    def once() -> None: ...

    @app.task(concurrency=1)
    def hang(n: int) -> None:
        marks.add("hang", n)
        while marks["hang"] == [1]:
            time.sleep(0.05)
"""


def most_at_once(spans):
    running = most = 0
    for mark in spans:
        running += 1 if mark > 0 else -1
        most = max(most, running)
    return most


@pytest.mark.pitfall("limit-race")
@pytest.mark.pitfall("unique-race")
def test_controls_hold_across_processes(project, marks):
    module, app = project.write(SOURCE), project.app
    worker = project.worker("--processes", 3, "--concurrency", 2)
    wait_until(lambda: len(app.status().workers) == 3)
    numbers, keys = range(1, 21), range(3)
    module.rated.enqueue_many([(n,) for n in range(100)])
    module.offer.enqueue_many([(n,) for n in range(30)])
    module.step.enqueue_batch([(key, n) for n in numbers for key in keys], then=module.report)
    for n in numbers:
        module.limited.using(priority=n).enqueue_many([(n,)] * 4)
        app.publish_many([module.Moved(key=key, n=n) for key in keys])
    wait_until(lambda: app.jobs.count(state="succeeded") >= 60 + 30 + 61 + 80 + 60)
    worker.terminate()
    assert worker.wait() == 0
    assert len(marks["limited"]) == 160 and most_at_once(marks["limited"]) <= 3
    assert len(set(marks["rated"])) == len(marks["rated"]) == 60
    for name in (f"{kind}{key}" for kind in ("step", "track") for key in keys):
        assert marks[name] == [mark for n in numbers for mark in (n, -n)]
    assert marks["report"] == [60]
    assert app.jobs.count(name="once") == 3
    assert "Traceback" not in worker.output()


@pytest.mark.pitfall("orphan")
@pytest.mark.pitfall("unique-retry")
def test_a_killed_workers_keys_and_slot_are_freed(project, marks):
    module, app = project.write(SOURCE), project.app
    first = module.hang.using(serial="k", unique="u").enqueue(1)
    module.hang.using(serial="k").enqueue(2)
    worker = project.worker("--lease", 1)
    marks.wait("hang", 1)
    worker.kill()
    assert module.hang.using(unique="u").enqueue(3).id == first.id
    app.drain(lease=1)
    assert marks["hang"] == [1, 1, 2]
    assert not module.hang.using(unique="u").enqueue(3).duplicate


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.pitfall("limit-race")
def test_a_job_lost_to_another_worker_uses_none_of_the_rate(app, engine):
    task = app.task(name="task", rate=Rate(2, per=3600))(lambda: None)
    contested, *_ = task.enqueue_many([()] * 3)
    with engine.begin() as rival:
        rival.exec_driver_sql(f"SELECT 1 FROM ensue_jobs WHERE id = {contested.id} FOR UPDATE")
        with app.worker():
            wait_until(lambda: app.jobs.count(state="succeeded") == 2)


def test_cancelling_beside_busy_workers_strands_no_key(app, caplog):
    reports = []
    step = app.task(name="step", serial_by="key")(lambda key: None)

    @app.task(name="tally")
    def tally(batch: Batch) -> None:
        reports.append(batch.succeeded + batch.cancelled)

    with app.worker(), app.worker():
        for _ in range(5):
            batch = step.enqueue_batch([(n % 5,) for n in range(40)], then=tally)
            for job in app.jobs.list(batch_id=batch.id)[::-3]:
                app.jobs.change("cancel", [job.id])
        wait_until(lambda: len(reports) == 5)
    assert reports == [40] * 5
    assert not caplog.records
