"""All that one event caused, read a level at a time through indexes."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from ensue.storage.statements import Select
from ensue.storage.transaction import Row, Transaction
from ensue.times import instant

USUAL_NODES, MOST_NODES = 1000, 100_000

_EVENT = "job_id, id, name, position, created_at, deliveries"
_JOB = "parent_id, id, name, state, attempts, created_at, started_at, finished_at, error"
_TABLES = ("ensue_jobs", "ensue_history")  # in the order in which a job passes through them
_CAPPED = "LIMIT :most"
_ROOT = Select("ensue_events", _EVENT)
_PUBLISHED = Select("ensue_events", _EVENT, _CAPPED, key="job_id")
_JOBS = [Select(table, _JOB) for table in _TABLES]
_CHILDREN = [Select(table, _JOB, _CAPPED, key="parent_id") for table in _TABLES]


class TraceNode(Struct, kw_only=True):
    kind: Literal["event", "job"]
    id: int
    name: str
    state: str
    """An event is routed or unrouted. A job that is no longer kept is deleted, and has no name."""
    depth: int = 0
    parent: int | None = None
    """The index of its cause in `Trace.nodes`."""
    attempts: int | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    """Of its last attempt."""
    finished_at: datetime | None = None
    error: str | None = None


class Trace(Struct, frozen=True):
    nodes: list[TraceNode]
    """The tree, depth first. It is flat, since a long chain would nest too deeply for JSON."""
    truncated: bool
    """Whether the limit left some out. Those nearest the root are kept."""


class _Branch(Struct):
    node: TraceNode
    deliveries: Sequence[int] = ()
    children: list["_Branch"] = []


def read(tx: Transaction, event_id: int, limit: int) -> Trace | None:
    if not (level := [_event(row) for row in tx.select(_ROOT, [event_id])]):
        return None
    root, room = level[0], limit - 1
    while level and room >= 0:
        found = [*_deliveries(tx, level, room + 1), *_offspring(tx, level, room + 1)]
        for cause, effect in found[:room]:
            cause.children.append(effect)
        level, room = [effect for _, effect in found], room - len(found)
    return Trace(_flattened(root), truncated=room < 0)


def _deliveries(
    tx: Transaction, level: list[_Branch], most: int
) -> Iterator[tuple[_Branch, _Branch]]:
    wanted = [(event, job_id) for event in level for job_id in event.deliveries][:most]
    ids = [job_id for _, job_id in wanted]
    rows = {row[1]: row for shape in _JOBS for row in tx.select(shape, ids)}
    for event, job_id in wanted:
        gone = TraceNode(kind="job", id=job_id, name="", state="deleted")
        yield event, _job(rows[job_id]) if job_id in rows else _Branch(gone)


def _offspring(
    tx: Transaction, level: list[_Branch], most: int
) -> Iterator[tuple[_Branch, _Branch]]:
    jobs = {each.node.id: each for each in level if each.node.kind == "job"}
    events = {row[1]: row for row in tx.select(_PUBLISHED, list(jobs), most=most)}
    children = {row[1]: row for s in _CHILDREN for row in tx.select(s, list(jobs), most=most)}
    for rows, branch in ((events, _event), (children, _job)):
        yield from ((jobs[row[0]], branch(row)) for _, row in sorted(rows.items()))


def _event(row: Row) -> _Branch:
    _, event_id, name, position, created_at, deliveries = row
    state, time = "routed" if position else "unrouted", instant(created_at)
    node = TraceNode(kind="event", id=event_id, name=name, state=state, created_at=time)
    return _Branch(node, sorted(map(int, (deliveries or "").split())))


def _job(row: Row) -> _Branch:
    _, job_id, name, state, attempts, *times, error = row
    created_at, started_at, finished_at = (instant(time) if time else None for time in times)
    node = TraceNode(
        kind="job",
        id=job_id,
        name=name,
        state=state,
        attempts=attempts + (state == "running"),
        created_at=created_at,
        started_at=started_at,
        finished_at=finished_at,
        error=error,
    )
    return _Branch(node)


def _flattened(root: _Branch) -> list[TraceNode]:
    nodes: list[TraceNode] = []
    stack = [root]
    while stack:
        branch = stack.pop()
        for child in reversed(branch.children):
            child.node.depth, child.node.parent = branch.node.depth + 1, len(nodes)
            stack.append(child)
        nodes.append(branch.node)
    return nodes
