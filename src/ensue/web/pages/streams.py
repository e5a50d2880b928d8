"""Aggregates' streams, and their state at any version."""

from itertools import takewhile

import msgspec
from starlette.responses import Response

from ensue.codec import encode_result
from ensue.commands import streams
from ensue.errors import ConfigurationError, DatabaseUnavailable, NotFound
from ensue.storage.statements import Each
from ensue.storage.transaction import Transaction
from ensue.web import summaries
from ensue.web.masking import Mask
from ensue.web.summaries import EventSummary
from ensue.web.visit import Visit, spelled
from ensue.web.walk import PAGE, Found

_NEXT = """SELECT DISTINCT stream FROM (SELECT stream FROM ensue_events {stream_index}
    WHERE stream %s :after ORDER BY stream LIMIT 200) AS some_events ORDER BY stream"""
_LATEST = Each(
    "ensue_events",
    """given_stream, (SELECT id FROM ensue_events {stream_index} WHERE stream = given_stream
        ORDER BY version DESC LIMIT 1)""",
    key="stream",
)
_UP_TO = """SELECT id FROM ensue_events {stream_index} WHERE stream = :stream AND version <= :last
    ORDER BY version DESC LIMIT :most"""


def listing(visit: Visit) -> Response:
    given = visit.expect("prefix", "after")
    names = sorted(each.name for each in visit.app.aggregates.registered.values())
    name, colon, key = given.get("prefix", "").partition(":")
    prefix = f"{spelled(name, names)}{colon}{key}"

    def read(tx: Transaction) -> list[EventSummary]:
        """Hops over the rest of each window's last stream, which may have any number of events."""
        after, met = given.get("after"), list[str]()
        window = tx.column(_NEXT % (">" if after else ">="), after=after or prefix)
        while window:
            met += takewhile(lambda stream: stream.startswith(prefix), window)
            if len(met) > PAGE or met[-1:] != window[-1:]:
                break
            window = tx.column(_NEXT % ">", after=met[-1])
        ids = [event_id for _, event_id in sorted(map(tuple, tx.select(_LATEST, met[: PAGE + 1])))]
        return list(map(summaries.events(tx, ids).__getitem__, ids))

    heads = visit.read(read)
    found = Found(heads[:PAGE], heads[PAGE - 1].stream if heads[PAGE:] else None)
    return visit.render("streams", found=found, names=names)


def page(visit: Visit) -> Response:
    stream = visit.expect("stream", "version").get("stream", "")
    if ":" not in stream:
        raise ConfigurationError("Name a stream, as in ?stream=Shipment:A-1.")
    if not (latest := visit.read(lambda tx: streams.heads(tx, [stream])).get(stream)):
        raise NotFound(f"There is no stream {stream!r}. It begins with its first event.")
    if (version := visit.number("version", latest)) > latest:
        raise NotFound(f"{stream} has no version {version}. Its latest is {latest}.")
    around = {"stream": stream, "last": max(version + PAGE // 2, PAGE), "most": PAGE}
    events = visit.read(lambda tx: summaries.events(tx, tx.column(_UP_TO, **around)))
    state, problem = _state(visit, stream, version)
    return visit.render(
        "stream",
        stream=stream,
        version=version,
        latest=latest,
        state=state,
        problem=problem,
        events=sorted(events.values(), key=lambda each: -(each.version or 0)),
    )


def _state(visit: Visit, stream: str, version: int) -> tuple[str | None, str | None]:
    mask = Mask()
    for aggregate in visit.app.aggregates.registered.values():
        if stream.startswith(f"{aggregate.name}:"):
            try:
                state = streams.replay(visit.core.database, aggregate, stream, last=version).state
                stored = encode_result(msgspec.structs.asdict(state), 2**28)
            except DatabaseUnavailable:
                raise
            except Exception as error:  # the aggregate's own code ran
                return None, mask.text(f"It cannot be rebuilt. {type(error).__name__}: {error}")
            return mask.json(mask.stored(stored), indent=2), None
    return None, "This app has no such aggregate. To see its state, serve the app that has it."
