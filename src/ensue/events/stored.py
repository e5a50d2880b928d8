"""An event as the database holds it."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from ensue.codec import decode_message
from ensue.envelope import Envelope
from ensue.jobs.cause import Cause
from ensue.messages import Event, resolve
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.times import instant

COLUMNS = (
    "id, name, lineage, revision, {raw_payload}, context, position, stream, version, job_id, "
    "created_at"
)
_BY_ID = Select("ensue_events", COLUMNS)


class StoredEvent(Struct, gc=False):
    id: int
    name: str
    lineage: str | None
    revision: int
    payload: Any
    context: str | None
    position: int | None
    stream: str | None
    version: int | None
    job_id: int | None
    created_at: int

    def decode(self, cls: type[Event]) -> Event:
        return decode_message(cls, self.payload, revision_for(cls, self.name, self.revision))

    def class_among(
        self, wanted: tuple[type[Event], ...], familiar: Sequence[type[Event]]
    ) -> type[Event] | None:
        """The app's own, `familiar` classes come before other imported ones of the same name."""
        declared = (*wanted, *(cls for cls in familiar if issubclass(cls, wanted)))
        return resolve(declared, names_of(self.name, self.lineage))

    def envelope(self) -> Envelope:
        cause = Cause.decode(self.context)
        return Envelope(
            id=self.id,
            name=self.name,
            time=instant(self.created_at),
            position=self.position,
            stream=self.stream,
            version=self.version,
            correlation_id=cause.correlation_id or self.id,
            causation_id=cause.causation_id,
            job_id=self.job_id,
            meta=dict(cause.meta),
        )


def fetch(tx: Transaction, ids: Sequence[int]) -> dict[int, StoredEvent]:
    return {row[0]: StoredEvent(*row) for row in tx.select(_BY_ID, ids)}


def revision_for(cls: type[Event], name: str, revision: int) -> int:
    """A stored revision is its own class's, and says nothing about a base class."""
    return revision if name in cls.__ensue__.names else cls.__ensue__.version


def names_of(name: str, lineage: str | None) -> list[str]:
    """Every name by which a subscription can ask for an event, nearest first."""
    return [name, *(lineage or "").split(), "Event"]
