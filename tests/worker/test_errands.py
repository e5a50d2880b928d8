"""A drain, beside a source that never runs dry."""

import asyncio

import pytest

from ensue.worker.errands import add_errand

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture(autouse=True)
def endless(app):
    add_errand(app._core, "fetch for ever", lambda: True)


def test_it_keeps_its_time_limit(app):
    assert app.drain(max_time=0.05) == 0


def test_it_runs_jobs_and_keeps_its_job_limit(app):
    app.task(lambda: None, name="work").enqueue()
    assert app.drain(max_jobs=1) == 1


def test_it_can_be_stopped(app):
    async def main():
        draining = asyncio.create_task(app.adrain())
        await asyncio.to_thread(app.jobs.wait, job.id, timeout=30)
        draining.cancel()
        await asyncio.wait([draining])

    job = app.task(lambda: None, name="work").enqueue()
    asyncio.run(main())
    assert app.jobs.get(job.id).state == "succeeded"
