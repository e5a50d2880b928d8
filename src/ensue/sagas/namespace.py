"""`app.sagas`: looking at instances, and repairing them."""

import builtins
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct

from ensue.codec import decode_plain, decode_state
from ensue.errors import ConfigurationError, EnsueError, InvalidState, NotFound
from ensue.jobs import repairs
from ensue.jobs.controls import key_text
from ensue.jobs.core import Core
from ensue.jobs.namespace import check_page
from ensue.jobs.run import storable
from ensue.sagas import instance as instances
from ensue.sagas import keys
from ensue.sagas.instance import Instance
from ensue.sagas.ledger import ledger
from ensue.sagas.saga import Saga, Step
from ensue.sagas.steps import SagaHandler
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import instant

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    S = TypeVar("S", bound=Saga, default=Saga)  # for a saga that is named by text, or not at all
else:
    from typing import TypeVar

    S = TypeVar("S", bound=Saga)

STATUSES = ("waiting", "running", "finished", "compensating", "aborted", "stuck")


class SagaRecord(Struct, Generic[S], frozen=True, kw_only=True):
    id: int
    name: str
    key: Any
    status: str
    """One of STATUSES. It is waiting if events have come for it, but not yet its start."""
    state: S
    """Plain JSON if this process has no class that it fits."""
    reason: str | None
    """Why it was aborted, and which compensations were given up."""
    stuck_on: int | None
    """The dead job that is holding it up."""
    timeouts: dict[str, int]
    """The job of each one that is set, by name."""
    compensations: builtins.list[str]
    """Those not yet sent, in the order in which they would be."""
    waiting_for: builtins.list[int]
    """The jobs that must end before it compensates any further."""
    given_up: builtins.list[str]
    """Compensations that were cancelled, so that their steps remain done."""
    created_at: datetime
    updated_at: datetime


class SagaEntry(Struct, frozen=True):
    time: datetime
    kind: str
    message: str
    job_id: int | None
    event_id: int | None


class Sagas:
    """Wherever a saga is asked for, its class or its stored name will do."""

    def __init__(self, core: Core) -> None:
        self._core, self._database = core, core.database

    def get(self, saga: type[S] | str, key: object) -> SagaRecord[S]:
        return self._record(self._database.read(lambda tx: self._find(tx, saga, key)))

    def list(
        self,
        saga: type[S] | str | None = None,
        *,
        status: str | None = None,
        limit: int | None = 100,
        before: int | None = None,
    ) -> builtins.list[SagaRecord[S]]:
        """The newest first. For the next page, pass the last one's id as `before`."""
        where, params = self._where(saga, status)
        sql = f"""SELECT {instances.COLUMNS} FROM ensue_sagas WHERE {where} AND id < :before
            ORDER BY id DESC LIMIT :limit"""
        rows = self._database.read(lambda tx: tx.rows(sql, **params, **check_page(limit, before)))
        return [self._record(Instance.of(row)) for row in rows]

    def count(self, saga: type[Saga] | str | None = None, *, status: str | None = None) -> int:
        where, params = self._where(saga, status)
        sql = f"SELECT COUNT(*) FROM ensue_sagas WHERE {where}"
        return int(self._database.read(lambda tx: tx.value(sql, **params)))

    def history(self, saga: type[Saga] | str, key: object) -> builtins.list[SagaEntry]:
        sql = """SELECT logged_at, kind, message, job_id, event_id FROM ensue_saga_history
            WHERE saga_key = :key ORDER BY id"""
        rows = self._database.read(lambda tx: tx.rows(sql, key=self._find(tx, saga, key).saga_key))
        return [SagaEntry(instant(time), *rest) for time, *rest in rows]

    def resume(self, saga: type[S] | str, key: object, *, by: str = "on request") -> SagaRecord[S]:
        """Retries the step or compensation that a stuck instance is waiting on."""

        def work(tx: Transaction) -> Instance:
            tx.lock("keys")
            found = self._find(tx, saga, key)
            if not found.book.stuck_on:
                raise InvalidState(f"{found.saga_key} is {found.status}, so it needs no resuming.")
            repairs.retry(tx, self._core, [found.book.stuck_on], by)
            return self._find(tx, saga, key)

        return self._record(self._database.run(work))

    def abort(
        self, saga: type[S] | str, key: object, reason: str = "", *, by: str = "on request"
    ) -> SagaRecord[S]:
        """Starts compensating. If a compensation is stuck, gives that one up and goes on."""

        def work(tx: Transaction) -> Instance:
            tx.lock("keys")
            found = self._find(tx, saga, key)
            if found.book.phase in ("finished", "aborted"):
                raise InvalidState(f"{found.saga_key} is {found.status}, so it cannot be aborted.")
            if not found.book.ended:
                with ledger(tx, self._core, [found.saga_key]) as book:
                    book.abort(book.open(found.saga_key, found.name), reason or f"Aborted {by}")
            elif found.book.stuck_on:
                repairs.cancel(tx, self._core, [found.book.stuck_on], by)
            return self._find(tx, saga, key)

        return self._record(self._database.run(work))

    aget, alist, acount, ahistory = twin(get), twin(list), twin(count), twin(history)
    aresume, aabort = twin(resume), twin(abort)

    def _name(self, saga: type[Saga] | str) -> str:
        if isinstance(saga, str):
            return storable(saga.strip())
        for handler in self._core.handlers.values():
            if isinstance(handler, SagaHandler) and handler.script.cls is saga:
                return handler.name
        name = getattr(saga, "__name__", saga)
        raise ConfigurationError(f"{name} is not in this app. Add @app.saga(key=…) to it.")

    def _find(self, tx: Transaction, saga: type[Saga] | str, key: object) -> Instance:
        saga_key = key_text(key, self._name(saga))
        if found := instances.fetch(tx, [saga_key]).get(saga_key):
            return found
        self._require_known(tx, self._name(saga))
        raise NotFound(f"There is no saga {saga_key}. Its first event may not have been handled.")

    def _require_known(self, tx: Transaction, name: str) -> None:
        """Another service's saga is known by its instances."""
        ours = {h.name for h in self._core.handlers.values() if isinstance(h, SagaHandler)}
        sql = "SELECT id FROM ensue_sagas WHERE name = :name LIMIT 1"
        if name not in ours and not tx.rows(sql, name=name):
            raise NotFound(
                f"No saga is named {name!r}. This app has: {', '.join(sorted(ours)) or 'none'}."
            )

    def _where(self, saga: Any, status: str | None) -> tuple[str, dict[str, str]]:
        params = {} if saga is None else {"name": self._name(saga)}
        if status is not None:
            params["status"] = str(status).strip().lower()
            if params["status"] not in STATUSES:
                raise ConfigurationError(f"{status!r} is no status. Use: {', '.join(STATUSES)}.")
        if isinstance(saga, str):
            self._database.read(lambda tx: self._require_known(tx, params["name"]))
        return " AND ".join(["TRUE", *(f"{name} = :{name}" for name in params)]), params

    def _record(self, found: Instance) -> SagaRecord[Any]:
        book, handler = found.book, self._core.handlers.get(found.name)
        key = found.saga_key.removeprefix(f"{found.name}:") if book.key is None else book.key
        state = None
        if isinstance(handler, SagaHandler):
            key = keys.restore(key, book.key_types, handler.script.types)
            with suppress(EnsueError):
                state = decode_state(handler.script.cls, found.state or "{}", book.revision)
                vars(state)["step_in_progress"] = Step(key)
        awaited = [book.undoing[0]] if book.undoing else [*book.commands]
        return SagaRecord(
            id=found.id,
            name=found.name,
            key=key,
            status=found.status,
            state=decode_plain(found.state or "{}") if state is None else state,
            reason=". ".join(filter(None, (book.reason, book.shortfall))) or None,
            stuck_on=book.stuck_on,
            timeouts={name: timer.job_id for name, timer in book.timers.items()},
            compensations=[each.label for each in reversed(book.compensations)],
            waiting_for=awaited if book.phase == "compensating" else [],
            given_up=[*book.given_up.values()],
            created_at=instant(found.created_at),
            updated_at=instant(found.updated_at),
        )
