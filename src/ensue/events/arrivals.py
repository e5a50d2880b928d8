"""Events that come from outside, perhaps more than once. Each is stored once, and in order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from ensue.codec import decode_message
from ensue.errors import EnsueError
from ensue.events.publish import Publisher
from ensue.jobs.cause import Cause
from ensue.jobs.controls import key_text
from ensue.jobs.intake import parts
from ensue.messages import Event
from ensue.storage.statements import Insert, Select
from ensue.storage.transaction import Transaction

_TAKEN = Select("ensue_events", "held_key", key="held_key")
_STORE = Insert(
    "ensue_events",
    (("created_at", "{now}"),),
    ("name", "lineage", "revision", "payload", "context", "idempotency_key", "held_key"),
    returns_ids=False,
    wakes=True,
)


class Arrival(NamedTuple):
    key: str
    cls: type[Event]
    payload: str
    """JSON. If it does not fit its class, each delivery is a dead letter until it does."""
    meta: Mapping[str, Any]
    revision: int | None = None
    trace: dict[str, str] | None = None


def take_in(tx: Transaction, publisher: Publisher, arrivals: Sequence[Arrival]) -> int:
    """Returns how many were new. They have happened, so listeners hear of them after the commit,
    and cannot veto. Two takers of the same key conflict on its index, and one runs again.
    """
    fresh: dict[str, Arrival] = {}
    for each in arrivals:
        fresh.setdefault(key_text(each.key), each)
    for (key,) in tx.select(_TAKEN, list(fresh)):
        del fresh[key]
    rows = []
    for key, each in fresh.items():
        name, lineage, version = publisher.heading(each.cls)
        revision = each.revision or version
        context = Cause(trace=each.trace or {}).with_meta(each.meta).encode()
        rows.append((name, lineage, revision, each.payload, context, key, key))
        if publisher.listens_to(each.cls):
            tx.then(partial(_tell, publisher, each, revision))
    for part in parts([each.payload for each in fresh.values()]):
        tx.insert(_STORE, {}, *zip(*rows[part], strict=True))
    return len(rows)


def _tell(publisher: Publisher, arrival: Arrival, revision: int) -> None:
    try:
        event = decode_message(arrival.cls, arrival.payload, revision)
    except EnsueError:  # which its subscribers will report
        return
    publisher.tell_listeners(event)
