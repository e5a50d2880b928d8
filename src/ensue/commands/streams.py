"""Reading an aggregate's stream from its latest snapshot, and writing snapshots."""

import logging
from collections.abc import Sequence
from operator import itemgetter
from typing import NamedTuple

from ensue.codec import decode_message, decode_state, encode_state
from ensue.commands.aggregate import Aggregate, Registered
from ensue.commands.purity import pure
from ensue.errors import EnsueError
from ensue.events.stored import revision_for
from ensue.storage.database import Database
from ensue.storage.statements import Delete, Each, Insert, Select
from ensue.storage.transaction import Row, Transaction

log = logging.getLogger("ensue")

SNAPSHOT_EVERY = 32
KEPT_EVERY = 1000
"""One snapshot in so many versions stays, so that a past state is quick to load too."""
LATEST = 2**62

_PAGE = 2000
_LARGEST_SNAPSHOT = 4 * 2**20
_SNAPSHOT = """FROM ensue_snapshots AS s WHERE s.stream = :stream AND s.shape = :shape
    AND s.version <= :last ORDER BY s.version DESC LIMIT 1"""
_EVENTS = f"""SELECT version, name, lineage, revision, {{raw_payload}} AS payload
    FROM ensue_events {{stream_index}} WHERE stream = :stream AND version > %s
    AND version <= :last ORDER BY version LIMIT {_PAGE}"""
_NEXT_PAGE = _EVENTS % ":after"
_FIRST_PAGE = f"""SELECT * FROM ({_EVENTS % f"COALESCE((SELECT s.version {_SNAPSHOT}), 0)"}) AS e
    UNION ALL SELECT * FROM (
        SELECT version, '' AS name, '' AS lineage, 0 AS revision, {{raw_payload}} AS payload
        {_SNAPSHOT}
    ) AS latest"""
_HEADS = Each(
    "ensue_events",
    """given_stream, (SELECT version FROM ensue_events {stream_index} WHERE stream = given_stream
        ORDER BY version DESC LIMIT 1)""",
    key="stream",
)
_SAVE = Insert("ensue_snapshots", (), ("stream", "shape", "version", "payload"), returns_ids=False)
_SAVED = Select("ensue_snapshots", "id, stream, shape, version", key="stream")
_DROP = Delete("ensue_snapshots")


class Replayed(NamedTuple):
    state: Aggregate
    version: int
    since_snapshot: int


class Snapshot(NamedTuple):
    stream: str
    shape: str
    version: int
    payload: str


def first_pages(
    tx: Transaction, wanted: Sequence[tuple[Registered, str]], last: int = LATEST
) -> Sequence[Sequence[Row]]:
    """For each stream, its snapshot, if any, and the first events after that."""
    each = [(stream, aggregate.shape) for aggregate, stream in wanted]
    if len(each) == 1:
        return [tx.rows(_FIRST_PAGE, stream=each[0][0], shape=each[0][1], last=last)]
    return tx.dialect.probe(tx, _FIRST_PAGE, ("stream", "shape"), each, {"last": last})


def replay(
    database: Database,
    aggregate: Registered,
    stream: str,
    rows: Sequence[Row] | None = None,
    last: int = LATEST,
    tx: object = None,
) -> Replayed:
    """Reads a stream a page at a time. `rows` is its first page, if that is at hand."""
    if rows is None:
        wanted = [(aggregate, stream)]
        (rows,) = database.run(lambda t: first_pages(t, wanted, last), tx, atomic=False)

    def page_after(version: int) -> Sequence[Row]:
        params = {"stream": stream, "after": version, "last": last}
        return database.run(lambda t: t.rows(_NEXT_PAGE, **params), tx, atomic=False)

    state, base, rows = aggregate.initial(), 0, sorted(rows, key=itemgetter(0))
    if rows and not rows[0][1]:
        try:
            state, base, rows = decode_state(aggregate.cls, rows[0][4]), rows[0][0], rows[1:]
        except EnsueError:  # a snapshot is only a shortcut
            rows = page_after(0)
    version = base
    while True:
        with pure(database):
            state = _fold(aggregate, state, rows)
        version = rows[-1][0] if rows else version
        if len(rows) < _PAGE:
            return Replayed(state, version, version - base)
        rows = page_after(version)


def _fold(aggregate: Registered, state: Aggregate, rows: Sequence[Row]) -> Aggregate:
    reader, kind = aggregate.reader, aggregate.cls
    for _, name, lineage, revision, payload in rows:
        cls, apply = reader(name, lineage)
        if apply:
            state = apply(state, decode_message(cls, payload, revision_for(cls, name, revision)))
            if type(state) is not kind:
                aggregate.checked(state, apply)
    return state


def heads(tx: Transaction, streams: Sequence[str]) -> dict[str, int]:
    return {stream: version or 0 for stream, version in tx.select(_HEADS, streams)}


def snapshot_if_due(aggregate: Registered, stream: str, now: Replayed) -> list[Snapshot]:
    if now.since_snapshot < SNAPSHOT_EVERY:
        return []
    try:
        payload = encode_state(now.state, _LARGEST_SNAPSHOT)
    except EnsueError as error:
        log.debug("No snapshot of %s: %s", stream, error)
        return []
    return [Snapshot(stream, aggregate.shape, now.version, payload)]


def save(tx: Transaction, snapshots: list[Snapshot]) -> None:
    """Each replaces its stream's older ones, but a caller's transaction only inserts."""
    if snapshots:
        shapes = {each.stream: each.shape for each in snapshots}
        older = sorted(map(tuple, tx.select(_SAVED, list(shapes)))) if tx.sees_commit else []
        milestones = {
            (stream, version // KEPT_EVERY): snapshot_id
            for snapshot_id, stream, shape, version in older
            if shape == shapes[stream]
        }
        for each in snapshots:
            milestones.pop((each.stream, each.version // KEPT_EVERY), None)
        tx.change(_DROP, sorted({row[0] for row in older}.difference(milestones.values())))
        tx.insert(_SAVE, {}, *zip(*snapshots, strict=True))
