"""Changing a batch of instances, with the jobs and history that go with each change.

Every change is made under the keys' lock, which a saga's steps take anyway to pass their key on.
Jobs are locked only with SKIP LOCKED, since a worker that holds one may be waiting for that lock.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import msgspec

from ensue.commands import sending
from ensue.commands.sending import Sending
from ensue.jobs import serial, transitions
from ensue.jobs.core import Core
from ensue.jobs.run import storable
from ensue.jobs.ties import Ties
from ensue.sagas import instance as instances
from ensue.sagas.instance import Book, Instance
from ensue.storage.statements import Insert, Select, Update, to_json
from ensue.storage.transaction import Transaction

_CHANGING = ("status", "version", "payload", "book")
_ADD = Insert(
    "ensue_sagas",
    (("created_at", "{now}"), ("updated_at", "{now}")),
    ("saga_key", "name", *_CHANGING),
    returns_ids=False,
)
_AMEND = Update(
    "ensue_sagas",
    ", ".join(["updated_at = {now}", *(f"{column} = given_{column}" for column in _CHANGING)]),
    given=_CHANGING,
)
_NOTE = Insert(
    "ensue_saga_history",
    (("logged_at", "{now}"),),
    ("saga_key", "kind", "message", "job_id", "event_id"),
    returns_ids=False,
)
_UNFINISHED = Select("ensue_jobs", "id", where="(state <> 'dead') IS TRUE")
_LOCK = Select("ensue_jobs", "id, state", "{skip_locked}")
_NO_RETRY = Update("ensue_jobs", "cancelling = 2", where="cancelling = 0")
_LET_GO = Update("ensue_jobs", "serial_key = NULL")
_ABORTED = "Cancelled, as its saga was aborted"


class Ledger:
    def __init__(self, tx: Transaction, core: Core, saga_keys: Collection[str]) -> None:
        tx.lock("keys")
        self._tx, self._core = tx, core
        self.instances = instances.fetch(tx, saga_keys)
        self._changed: dict[str, Instance] = {}
        self._outgoing: list[tuple[Sending, int | None, Callable[[int], object]]] = []
        """Each job, its line in the history, and who is to hear of its id."""
        self._history: list[list[object]] = []
        self._unwanted: dict[int, str] = {}
        self._freed: dict[int, str] = {}

    def open(self, saga_key: str, name: str) -> Instance:
        """An instance that is about to change; a waiting one, if there is none yet."""
        if saga_key not in self.instances:
            self.instances[saga_key] = Instance(0, saga_key, name, 0, None, Book())
        return self._changed.setdefault(saga_key, self.instances[saga_key])

    def note(
        self,
        saga: Instance,
        kind: str,
        message: str,
        job_id: int | None = None,
        event_id: int | None = None,
    ) -> None:
        self._history.append([saga.saga_key, kind, storable(message, 2000), job_id, event_id])

    def send(
        self,
        saga: Instance,
        job: Sending,
        kind: str | None,
        on_stored: Callable[[int], object] = lambda job_id: None,
    ) -> None:
        """`kind` is that of its line in the history, if it is to have one."""
        self._outgoing.append((job, len(self._history) if kind else None, on_stored))
        if kind:
            self.note(saga, kind, job.label)

    def send_command(self, saga: Instance, job: Sending) -> None:
        owned = msgspec.structs.replace(job, saga_key=saga.saga_key)
        self.send(
            saga, owned, "sent", lambda job_id: saga.book.commands.update({job_id: job.label})
        )

    def cancel_timer(self, saga: Instance, name: str) -> None:
        if timer := saga.book.timers.pop(name, None):
            self._unwanted[timer.job_id] = "Cancelled by its saga"

    def finish(self, saga: Instance) -> None:
        self._end(saga, "finished", "Finished")
        saga.book.compensations = []

    def abort(self, saga: Instance, reason: str) -> None:
        """Compensation begins once each command that has started has ended."""
        book = saga.book
        self._end(saga, "compensating", reason or "Aborted")
        book.reason = storable(reason, 1000)
        unfinished = self._tx.select(_UNFINISHED, list(book.commands))
        book.commands = {job_id: book.commands[job_id] for (job_id,) in unfinished}
        self._unwanted |= dict.fromkeys(book.commands, _ABORTED)
        self.compensate(saga)

    def refuse_retry(self, saga: Instance, job_id: int, name: str) -> None:
        """A command that ran after its compensation would never be undone."""
        self._unwanted[job_id] = _ABORTED
        self.note(saga, "refused", f"{name} cannot be retried after the abort", job_id)

    def free_key(self, dead: Ties) -> None:
        """Nobody need retry this dead job, so those in line behind it would wait for ever."""
        if dead.serial_key:
            self._freed[dead.id] = dead.serial_key

    def _end(self, saga: Instance, phase: instances.Phase, message: str) -> None:
        if saga.book.stuck_on:  # a dead step would hold the key for ever
            self._unwanted[saga.book.stuck_on] = _ABORTED
        saga.book.phase, saga.book.stuck_on, saga.book.parked = phase, None, []
        self.note(saga, phase, message)
        for name in list(saga.book.timers):
            self.cancel_timer(saga, name)

    def compensate(self, saga: Instance) -> None:
        """Sends the next compensation, if it is time."""
        book = saga.book
        if book.phase != "compensating" or book.commands or book.undoing is not None:
            return
        if not book.compensations:
            book.phase = "aborted"
            self.note(saga, "aborted", book.shortfall or "Everything has been compensated")
            return
        job = msgspec.structs.replace(book.compensations.pop(), saga_key=saga.saga_key)
        book.undoing = 0, job.label
        self.send(saga, job, "compensation", lambda i: setattr(book, "undoing", (i, job.label)))

    def store(self) -> None:
        tx = self._tx
        ids = sending.store(tx, self._core, [job for job, _, _ in self._outgoing])
        for job_id, (_, line, on_stored) in zip(ids, self._outgoing, strict=True):
            on_stored(job_id)
            if line is not None:
                self._history[line][3] = job_id
        new, old = [], []
        for saga in self._changed.values():
            columns = saga.status, saga.version + 1, saga.state, to_json(saga.book)
            if saga.id:
                old.append((saga.id, *columns))
            else:
                new.append((saga.saga_key, saga.name, *columns))
        if old:
            tx.change(_AMEND, *zip(*old, strict=True))
        for shape, rows in ((_ADD, new), (_NOTE, self._history)):
            if rows:
                tx.insert(shape, {}, *zip(*rows, strict=True))
        self._stop_unwanted()  # late, because their ends come back to the stored instances
        if self._freed:
            tx.change(_LET_GO, sorted(self._freed))
            serial.advance(tx, set(self._freed.values()))

    def _stop_unwanted(self) -> None:
        states = dict(map(tuple, self._tx.select(_LOCK, sorted(self._unwanted))))
        self._tx.change(_NO_RETRY, [i for i, state in states.items() if state == "running"])
        unstarted = {i: self._unwanted[i] for i, state in states.items() if state != "running"}
        transitions.cancel(self._tx, self._core, unstarted)


@contextmanager
def ledger(tx: Transaction, core: Core, saga_keys: Collection[str]) -> Iterator[Ledger]:
    opened = Ledger(tx, core, saga_keys)
    yield opened
    opened.store()
