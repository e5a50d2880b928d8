"""Running one chosen job, here and now."""

from dataclasses import replace

from ensue.errors import InvalidState
from ensue.jobs import repairs
from ensue.jobs.claim import Claimer, Room
from ensue.jobs.core import Core
from ensue.jobs.lanes import Scope
from ensue.jobs.namespace import Jobs
from ensue.jobs.records import Job
from ensue.jobs.run import Claim, Run
from ensue.storage.transaction import Transaction
from ensue.worker.loop import Until, Worker
from ensue.worker.settings import Settings


class _Summoner(Claimer):
    """Makes a job ready in the transaction that claims it, so that no other worker gets it."""

    def __init__(self, core: Core, scope: Scope, job_id: int) -> None:
        super().__init__(core, scope, slots=1)
        self._unsummoned = [job_id]

    def claim(self, tx: Transaction, claim: Claim, room: Room) -> list[Run]:
        if self._unsummoned:
            repairs.retry(tx, self._core, self._unsummoned, "to run at once")
            tx.then(self._unsummoned.clear)
        return super().claim(tx, claim, room)


def run_one(core: Core, job_id: int) -> Job:
    """Makes one attempt at a job, even a future, dead or cancelled one. Keys and limits hold."""
    jobs = Jobs(core)
    job = jobs.get(job_id)
    if job.name not in core.handlers:
        raise InvalidState(f"This app has no handler named {job.name!r}. Name the app that has.")
    if job.state not in ("running", "succeeded"):
        scope = Scope(frozenset([job.queue]), frozenset([job.name]), job_id=job.id)
        settings = replace(Settings.of(concurrency=1, max_jobs=1), scope=scope)
        worker = Worker(core, settings, Until.NOTHING_DUE, claimer=_Summoner(core, scope, job.id))
        worker.run()
        job = jobs.get(job_id)
        if worker.attempts:
            return job
    raise InvalidState(f"Job {job.id} was not run here: {_obstacle(job)}.")


def _obstacle(job: Job) -> str:
    if job.blocked_by:
        return f"job {job.blocked_by} holds its key {job.serial!r}. Run or cancel that one first"
    if job.state == "ready":
        return "its concurrency or rate limit is used up. It is ready, and runs once there is room"
    if job.state in ("dead", "cancelled") and job.unique:
        return f"another job has its unique key {job.unique!r}. Cancel that one first"
    return f"its state is {job.state}"
