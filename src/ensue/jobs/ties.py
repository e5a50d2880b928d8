"""What else has to change when a job ends, or comes back."""

from collections.abc import Sequence
from typing import NamedTuple

from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction

TIES = "id, name, state, serial_key, unique_key, batch_id, saga_key"
_TIES = Select("ensue_jobs", TIES)


class Ties(NamedTuple):
    id: int
    name: str
    state: str
    """The one that it is leaving."""
    serial_key: str | None
    unique_key: str | None
    batch_id: int | None
    saga_key: str | None


def ties_of(tx: Transaction, ids: Sequence[int]) -> list[Ties]:
    return [Ties(*row) for row in tx.select(_TIES, ids)]
