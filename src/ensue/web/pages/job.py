"""One job: whether it ran, why it failed, what caused it and what holds it up."""

from collections.abc import Iterator
from typing import NamedTuple

from starlette.responses import Response

from ensue.jobs import queues, records
from ensue.jobs.records import Job
from ensue.jobs.status import read_workers
from ensue.storage.transaction import Transaction
from ensue.times import seconds, stamp
from ensue.web import summaries
from ensue.web.formats import distance, span
from ensue.web.masking import Mask
from ensue.web.pages.repairs import offered
from ensue.web.visit import Visit

_MOST_LINES, _MOST_EFFECTS = 300, 20
_RESULT = "SELECT result FROM ensue_history WHERE id = :id"
_CHILDREN = "SELECT id FROM %s WHERE parent_id = :id LIMIT :most"
_PUBLISHED = "SELECT id FROM ensue_events WHERE job_id = :id LIMIT :most"


class Reason(NamedTuple):
    text: str
    link: str | None = None
    label: str = ""


def page(visit: Visit) -> Response:
    given = visit.expect("skip")
    job, mask = visit.app.jobs.get(visit.id("job")), Mask()
    arguments, meta = mask.stored(job.payload.encode(errors="replace")), mask.value(job.meta)
    visit.read(lambda tx: summaries.learn_secrets(tx, [(mask, summaries.quoted_job(arguments))]))
    stored_result = visit.read(lambda tx: tx.value(_RESULT, id=job.id))
    result = stored_result and mask.json(mask.stored(stored_result), indent=2)
    lines = visit.read(lambda tx: records.log_of(tx, job))
    end = max(len(lines) - visit.number("skip", 0), 0)
    start = max(end - _MOST_LINES, 0)
    children, published = visit.read(lambda tx: _effects(tx, job.id))
    return visit.render(
        "job",
        job=job,
        mask=mask,
        arguments=mask.json(arguments, indent=2),
        meta=meta and mask.json(meta, indent=2),
        result=result,
        lines=lines[start:end],
        earlier=start and len(lines) - start,
        later=bool(given),
        causes=list(_causes(visit, job)),
        obstacles=list(_obstacles(visit, job)),
        children=children[:_MOST_EFFECTS],
        published=published[:_MOST_EFFECTS],
        more_effects=max(len(children), len(published)) > _MOST_EFFECTS,
        actions=offered(job.state),
    )


def _effects(
    tx: Transaction, job_id: int
) -> tuple[list[summaries.JobSummary], list[summaries.EventSummary]]:
    params = {"id": job_id, "most": _MOST_EFFECTS + 1}
    ids = [i for table in records.COLUMNS for i in tx.column(_CHILDREN % table, **params)]
    children = summaries.jobs(tx, ids)
    events = summaries.events(tx, tx.column(_PUBLISHED, **params))
    return [children[i] for i in sorted(children)], [events[i] for i in sorted(events)]


def _causes(visit: Visit, job: Job) -> Iterator[Reason]:
    url = visit.url
    wanted = [job.event_id, job.causation_id, job.correlation_id]
    events = visit.read(lambda tx: summaries.events(tx, list({i for i in wanted if i})))
    for text, event_id in zip(
        ("Delivers", "Follows from", "Chain began with"), wanted, strict=True
    ):
        if event := events.pop(event_id or 0, None):
            yield Reason(text, url(f"/events/{event.id}"), f"{event.name} #{event.id}")
    parents = visit.read(lambda tx: summaries.jobs(tx, [job.parent_id] if job.parent_id else []))
    for parent in parents.values():
        yield Reason("Enqueued by", url(f"/jobs/{parent.id}"), f"{parent.name} #{parent.id}")
    sql = "SELECT id FROM ensue_sagas WHERE saga_key = :key"
    if job.saga and (saga_id := visit.read(lambda tx: tx.value(sql, key=job.saga))):
        yield Reason("Sent by the saga", url(f"/sagas/{saga_id}"), job.saga)
    if job.batch_id:
        yield Reason("Part of", url("/jobs", batch=job.batch_id), f"batch #{job.batch_id}")


def _obstacles(visit: Visit, job: Job) -> Iterator[Reason]:
    if job.state not in ("scheduled", "blocked", "ready"):
        return
    if job.blocked_by:
        text = f"It is in line for the key {job.serial}, which is held by"
        yield Reason(text, visit.url(f"/jobs/{job.blocked_by}"), f"job #{job.blocked_by}")
    elif job.state == "blocked":
        yield Reason("A worker has yet to settle its key.")
    if stamp(job.run_at, "run_at") > visit.census.now:
        what = "Its next attempt" if job.attempts else "It"
        yield Reason(f"{what} is due {distance(job.run_at, visit.now)}.")
    if job.queue in visit.read(queues.paused):
        yield Reason(
            f"The queue {job.queue} is paused. Resume it on the", visit.url("/"), "overview"
        )
    workers = [each for each in visit.read(read_workers) if each.alive]
    if not workers:
        yield Reason("No worker is running. Start one with: ensue worker")
    elif not any(worker.serves(job.name, job.queue) for worker in workers):
        yield Reason(f"No running worker takes {job.name} from the queue {job.queue}.")
    elif job.state == "ready" and (handler := visit.core.handlers.get(job.name)):
        if limit := handler.controls.concurrency:
            yield Reason(f"Its concurrency limit lets {limit.limit:,} run at once.")
        if rate := handler.controls.rate:
            yield Reason(f"Its rate lets {rate.limit:,} start in {span(seconds(rate.per, 'per'))}.")
