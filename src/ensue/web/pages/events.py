"""Events, and the timeline of what one has caused."""

from datetime import datetime
from typing import NamedTuple

from starlette.responses import Response

from ensue.events.trace import Trace, TraceNode
from ensue.jobs.run import storable
from ensue.storage.statements import to_json
from ensue.storage.transaction import Transaction
from ensue.web import summaries
from ensue.web.masking import Mask
from ensue.web.summaries import EventSummary
from ensue.web.visit import Visit, spelled
from ensue.web.walk import BROWSING, SEARCHING, Source, Walk

_MOST_NODES = 300


class Span(NamedTuple):
    node: TraceNode
    marks: list[float]
    """Its times, as percentages of the whole timeline."""
    took: float | None


def listing(visit: Visit) -> Response:
    given = visit.expect("name", "search", "stream", "after")
    names = sorted({each.__ensue__.name for each in visit.app._wired.publisher.classes})
    search, params = given.get("search"), dict[str, str]()

    def bind(value: str) -> str:
        params[name := f"filter_{len(params)}"] = storable(value)
        return f":{name}"

    def load(tx: Transaction, ids: list[int]) -> dict[int, EventSummary]:
        found = summaries.events(tx, ids, whole=bool(search))
        return {
            i: each for i, each in found.items() if not search or each.contents.has_text(search)
        }

    match = ["TRUE"]
    if name := spelled(given.get("name"), names):
        match.append(f"name = {bind(name)}")
    if search:
        contains = visit.core.database.pool.dialect.contains
        spellings = sorted({search, to_json(search)[1:-1]})
        match.append(f"({' OR '.join(contains('payload', each, bind) for each in spellings)})")
    source, columns = Source("ensue_events", "TRUE", " AND ".join(match)), ["id"]
    if stream := given.get("stream"):
        source = Source("ensue_events {stream_index}", f"stream = {bind(stream)}", source.match)
        columns = ["version", "id"]
    walk = Walk([source], load, params, columns, weigh=summaries.event_sizes if search else None)
    seconds = SEARCHING if search else BROWSING
    found = visit.read(lambda tx: walk.find(tx, given.get("after"), seconds))
    return visit.render("events", found=found, names=names)


def page(visit: Visit) -> Response:
    visit.expect()
    event, mask = visit.app.events.get(visit.id("event")), Mask()
    data, meta = mask.value(event.data), mask.value(event.meta)
    trace = visit.app.events.trace(event.id, limit=_MOST_NODES)
    failed = [summaries.quoted_job(data), *(node.id for node in trace.nodes if node.error)]
    visit.read(lambda tx: summaries.learn_secrets(tx, [(mask, job_id) for job_id in failed]))
    spans, length = _timeline(trace, event.time, visit.now)
    return visit.render(
        "event",
        event=event,
        mask=mask,
        data=mask.json(data, indent=2),
        meta=meta and mask.json(meta, indent=2),
        spans=spans,
        length=length,
        truncated=trace.truncated,
    )


def _timeline(trace: Trace, start: datetime, now: datetime) -> tuple[list[Span], float]:
    timed = [
        (node, [max((time - start).total_seconds(), 0) for time in _times(node, start, now)])
        for node in trace.nodes
    ]
    length = max(max(times) for _, times in timed) or 0.001
    spans = [
        Span(
            node,
            [round(100 * time / length, 2) for time in times],
            max(times[2] - times[1], 0) if node.state in ("succeeded", "running") else None,
        )
        for node, times in timed
    ]
    return spans, length


def _times(node: TraceNode, start: datetime, now: datetime) -> list[datetime]:
    """When it was made, when it last started, and when it ended."""
    created, ended = node.created_at or start, node.finished_at or now
    if node.state in ("running", "succeeded", "dead"):
        return [created, node.started_at or ended, ended]
    if node.attempts or node.state in ("ready", "blocked"):
        return [created, ended, ended]
    return [created] * 3  # an event, or a wait such as a timeout's, which would dwarf the rest
