"""The states that this process has lately committed, so that the next command need not replay."""

from collections import OrderedDict
from contextlib import suppress

from ensue.commands.deciding import Decision
from ensue.commands.streams import Replayed
from ensue.storage.database import Database

_MOST = 1000
# The id and payload tell a database that was restored or emptied from the one that we wrote to.
_IS_HEAD = """SELECT id = :id AND payload = :payload FROM ensue_events {stream_index}
    WHERE stream = :stream ORDER BY version DESC LIMIT 1"""


class Recent:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._states: OrderedDict[str, tuple[Replayed, int, str]] = OrderedDict()

    def keep(self, stream: str, decision: Decision, last_id: int) -> None:
        after = decision.after._replace(since_snapshot=0) if decision.snapshots else decision.after
        self._states[stream] = after, last_id, decision.drafts[-1].payload
        if len(self._states) > _MOST:
            with suppress(KeyError):  # other threads may have taken them all
                self._states.popitem(last=False)

    def take(self, stream: str) -> Replayed | None:
        """Its state, if the database confirms it. Applying may change it, so it is not shared."""
        if (kept := self._states.pop(stream, None)) is None:
            return None
        now, last_id, payload = kept
        params = {"stream": stream, "id": last_id, "payload": payload}
        return now if self._database.read(lambda tx: tx.value(_IS_HEAD, **params)) else None
