"""CloudEvents 1.0, in structured JSON."""

import secrets
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Raw

from ensue.codec import text
from ensue.events.stored import StoredEvent
from ensue.jobs.cause import Cause
from ensue.storage.transaction import Transaction
from ensue.times import instant

META_KEY = "cloudevent"
LONGEST_ATTRIBUTE = 1000
_TRACE_HEADERS = ("traceparent", "tracestate")

Attribute = Annotated[str, Meta(min_length=1, max_length=LONGEST_ATTRIBUTE)]


class CloudEvent(msgspec.Struct, omit_defaults=True):
    specversion: Literal["1.0"]
    id: Attribute
    source: Attribute
    type: Attribute
    time: Annotated[str, Meta(max_length=64)] | None = None
    datacontenttype: str | None = None
    dataversion: Annotated[int, Meta(ge=1, lt=2**31)] | None = None
    traceparent: str | None = None
    tracestate: str | None = None
    data: Raw = Raw()
    data_base64: bytes | None = None

    @property
    def payload(self) -> bytes:
        data = bytes(self.data)
        return data if data not in (b"", b"null") else self.data_base64 or b"{}"

    @property
    def trace(self) -> dict[str, str]:
        headers = {name: getattr(self, name) for name in _TRACE_HEADERS}
        return {name: v for name, v in headers.items() if v and len(v) <= LONGEST_ATTRIBUTE}


_DECODER = msgspec.json.Decoder(CloudEvent, strict=False)  # an extension may come as text


def read(body: bytes) -> CloudEvent:
    message: CloudEvent = text.read(_DECODER, body, "the message as a CloudEvent")
    return message


class Author:
    """This service, in this database."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._mark = ""

    def declare(self, tx: Transaction) -> None:
        """Gives the database a random identity, once, as two may have the same ids and times."""
        sql = "SELECT value FROM ensue_meta WHERE name = 'identity'"
        if tx.value(sql) is None:
            tx.lock("events")
            if tx.value(sql) is None:
                insert = "INSERT INTO ensue_meta (name, value) VALUES ('identity', :value)"
                tx.execute(insert, value=secrets.randbits(63))
        self._mark = f"{tx.value(sql):016x}-"

    def wrote(self, message: CloudEvent) -> bool:
        mine = message.source == self._source and message.id.startswith(self._mark)
        return mine and bool(self._mark)

    def write(self, event: StoredEvent) -> CloudEvent:
        """From the stored row alone, so that every attempt sends the same bytes."""
        origin, trace = origin_of(event), Cause.decode(event.context).trace
        return CloudEvent(
            specversion="1.0",
            # With its time, since a restored backup gives out the same ids again.
            id=origin.get("id") or f"{self._mark}{event.id}-{event.created_at}",
            source=origin.get("source") or self._source,
            type=event.name,
            time=origin.get("time") or instant(event.created_at).isoformat(),
            datacontenttype="application/json",
            dataversion=event.revision,
            traceparent=trace.get("traceparent"),
            tracestate=trace.get("tracestate"),
            data=Raw(event.payload),
        )


def origin_of(event: StoredEvent) -> dict[str, str]:
    """Where it was taken in, if it was. What it causes inherits its meta, and has no origin."""
    cause = Cause.decode(event.context)
    origin = cause.meta.get(META_KEY)
    is_first = cause.causation_id is None and event.job_id is None
    return origin if is_first and isinstance(origin, dict) else {}
