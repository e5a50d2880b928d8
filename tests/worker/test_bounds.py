"""A worker stays alive and small, whatever its handlers and hooks do."""

import gc
from threading import Event

from ensue import App, JobDied, Permanent
from ensue.jobs.context import current_run
from ensue.worker.slots import LARGEST_BATCH_BYTES
from support import wait_until
from support.watching import sql


def test_a_slow_listener_does_not_cost_the_lease(app, engine, gate):
    listening = Event()

    @app.listener
    def slow(event: JobDied) -> None:
        listening.set()
        gate.wait()

    @app.task
    def doomed() -> None:
        raise Permanent

    def seen_at():
        return sql(engine, "SELECT seen_at FROM ensue_workers")[0][0]

    doomed.enqueue()
    with app.worker(lease=1):
        assert listening.wait(30)
        held_up_at = seen_at()
        wait_until(lambda: seen_at() > held_up_at + 1_000_000)
        gate.set()


def test_large_results_are_stored_a_few_at_a_time(tmp_path):
    app, unstored, most = App(f"sqlite:///{tmp_path}/a.db"), set(), [0]
    app.hooks.add_action("ensue_job_started", lambda job_id: unstored.add(job_id))
    app.hooks.add_action("ensue_job_succeeded", lambda job_id: unstored.discard(job_id))

    @app.task
    def render(size: int) -> str:
        most[0] = max(most[0], len(unstored)) if size else 0
        return "x" * size

    render.enqueue_many([(0,)] * 20)
    render.using(priority=-1).enqueue_many([(10**6,)] * 120)
    app.drain()
    assert app.jobs.count(state="succeeded") == 140
    assert most[0] <= 20 + 5 * LARGEST_BATCH_BYTES // 10**6
    app.close()


def test_many_quick_tasks_share_their_claims(tmp_path):
    app, claims = App(f"sqlite:///{tmp_path}/a.db"), set()

    def note_claim():
        claims.add(current_run.get().claim.token)

    for number in range(200):
        app.task(note_claim, name=f"task{number}").enqueue_many([()] * 8)
    assert app.drain(concurrency=8) == 1600
    assert len(claims) < 150
    app.close()


def test_the_cycle_collector_is_left_as_it_was(tmp_path):
    app, seen, usual = App(f"sqlite:///{tmp_path}/a.db"), [], gc.get_threshold()
    look = app.task(lambda: seen.append(gc.get_threshold()), name="look")
    look.enqueue()
    app.drain()
    look.enqueue_many([()] * 5000)
    app.drain(concurrency=8)
    assert seen[0] == gc.get_threshold() == usual
    app.close()
