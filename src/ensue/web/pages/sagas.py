"""Saga instances: where each has got to, and what it would undo."""

from starlette.responses import Response

from ensue.errors import InvalidState, NotFound
from ensue.sagas import instance
from ensue.sagas.instance import Instance
from ensue.sagas.namespace import STATUSES
from ensue.sagas.steps import SagaHandler
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.web import summaries
from ensue.web.masking import Mask
from ensue.web.visit import Visit, spelled
from ensue.web.walk import BROWSING, Source, Walk

_MOST_STEPS = 300
_SETBACKS = ("failed", "stuck")
_BY_ID = Select("ensue_sagas", instance.COLUMNS)
_WITHOUT_STATE = Select("ensue_sagas", instance.COLUMNS.replace("payload", "NULL"))
_FAILURES = Select(
    "ensue_saga_history", "saga_key, job_id", key="saga_key", where="kind = 'failed'"
)
_STEPS = """SELECT logged_at, kind, message, job_id, event_id FROM ensue_saga_history
    WHERE saga_key = :key ORDER BY id DESC LIMIT :most OFFSET :skip"""


def listing(visit: Visit) -> Response:
    given = visit.expect("status", "name", "key", "after")
    status = visit.choice("status", STATUSES, "all")
    names = sorted({h.name for h in visit.core.handlers.values() if isinstance(h, SagaHandler)})
    params = {"name": spelled(given.get("name"), names) or ""}

    def bind(value: str) -> str:
        params["key"] = value
        return ":key"

    def load(tx: Transaction, ids: list[int]) -> dict[int, Instance]:
        found = {row[0]: Instance.of(row) for row in tx.select(_WITHOUT_STATE, ids)}
        _mask_reasons(tx, [saga for saga in found.values() if saga.book.reason])
        return found

    match = "name = :name" if params["name"] else "TRUE"
    if key := given.get("key"):
        match += " AND " + visit.core.database.pool.dialect.contains("saga_key", key, bind)
    narrow = "TRUE" if status == "all" else f"status = '{status}'"
    walk = Walk([Source("ensue_sagas", narrow, match)], load, params)
    return visit.render(
        "sagas",
        found=visit.read(lambda tx: walk.find(tx, given.get("after"), BROWSING)),
        tab=status,
        counts={each: visit.census.size(f"{each} sagas") for each in STATUSES},
        names=names,
    )


def _mask_reasons(tx: Transaction, sagas: list[Instance]) -> None:
    """A reason may repeat the error of a command."""
    masks = {saga.saga_key: Mask() for saga in sagas}
    failures = tx.select(_FAILURES, list(masks))
    summaries.learn_secrets(tx, [(masks[key], job_id) for key, job_id in failures])
    for saga in sagas:
        saga.book.reason = masks[saga.saga_key].text(saga.book.reason)


def page(visit: Visit) -> Response:
    visit.expect("skip")
    saga, mask, skip = _find(visit), Mask(), visit.number("skip", 0)
    book, state = saga.book, mask.stored(saga.state)
    window = {"key": saga.saga_key, "most": _MOST_STEPS + 1, "skip": skip}
    steps = visit.read(lambda tx: tx.rows(_STEPS, **window))
    timers = {name: timer.job_id for name, timer in book.timers.items()}
    pending = [*book.commands, *(book.undoing or ())[:1]][:_MOST_STEPS]
    ids = [*pending, *timers.values(), book.stuck_on or 0]
    failed = {book.stuck_on, *(job_id for _, kind, _, job_id, _ in steps if kind in _SETBACKS)}
    visit.read(lambda tx: summaries.learn_secrets(tx, [(mask, job_id) for job_id in failed]))
    return visit.render(
        "saga",
        saga=saga,
        book=book,
        mask=mask,
        state=mask.json(state, indent=2),
        steps=steps[:_MOST_STEPS][::-1],
        earlier=len(steps) > _MOST_STEPS and skip + _MOST_STEPS,
        timers=timers,
        pending=pending,
        jobs=visit.read(lambda tx: summaries.jobs(tx, ids)),
    )


def change(visit: Visit) -> Response:
    """The page may be stale, and `abort` means giving up once a compensation is stuck."""
    action, saga = visit.action(("resume", "abort", "give-up")), _find(visit)
    visit.expect(*["job"] * (action == "give-up"))
    label, book = saga.saga_key, saga.book
    key = label.removeprefix(f"{saga.name}:")
    if action == "resume":
        visit.app.sagas.resume(saga.name, key, by=visit.by)
        return visit.done(f"Resumed {label}.")
    if action == "give-up":
        if not (book.ended and book.stuck_on and book.stuck_on == visit.number("job", 0)):
            raise InvalidState(f"{label} is not stuck on that compensation now. Look again.")
    elif book.ended:
        raise InvalidState(f"{label} has already ended, so it cannot be aborted.")
    visit.app.sagas.abort(saga.name, key, by=visit.by)
    return visit.done(f"{'Gave up a compensation of' if book.ended else 'Aborted'} {label}.")


def _find(visit: Visit) -> Instance:
    saga_id = visit.id("saga")
    for row in visit.read(lambda tx: tx.select(_BY_ID, [saga_id])):
        return Instance.of(row)
    raise NotFound(f"There is no saga {saga_id}. Choose one from the list.")
