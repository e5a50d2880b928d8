"""Working out the keys of jobs that were stored by a process without their handler's code."""

from collections.abc import Sequence

from ensue.codec import decode_plain
from ensue.errors import InvalidPayload
from ensue.jobs import serial, transitions
from ensue.jobs.controls import pick
from ensue.jobs.core import Core
from ensue.jobs.enqueue import KEYED
from ensue.jobs.lanes import Lane
from ensue.jobs.retry import Snooze
from ensue.jobs.run import CLAIMED_COLUMNS, Claim, Run, Setback
from ensue.storage.statements import Select, Update
from ensue.storage.transaction import Transaction

_BATCH, _BATCH_BYTES = 2000, 16 * 2**20
_OLDEST = f"""SELECT id, size FROM ensue_jobs {{claim_index}}
    WHERE state = 'ready' AND lane = :lane AND tenant = :tenant
    ORDER BY precedence, id LIMIT {_BATCH}"""
_LOCK = Select("ensue_jobs", CLAIMED_COLUMNS, "{for_update}", where="(state = 'ready') IS TRUE")
_FILE = "lane = :lane, tenant = given_tenant"
_SET_TENANT = Update("ensue_jobs", _FILE, given=("tenant",))
_JOIN_LINE = Update(
    "ensue_jobs",
    f"{_FILE}, serial_key = given_serial_key, state = 'blocked', waiting = 1",
    given=("tenant", "serial_key"),
)
_BLAME = Update("ensue_jobs", "error = given_error", given=("error",))


def assign_keys(tx: Transaction, core: Core, claim: Claim, lanes: Sequence[Lane]) -> int:
    """Files a batch of these lanes' oldest jobs under their keys. Lanes may share a line."""
    if not lanes:
        return 0
    tx.lock("keys")  # so that batches join their lines in order
    waiting = [
        (job_id, size, lane)
        for lane in lanes
        for job_id, size in tx.rows(_OLDEST, lane=lane.key, tenant=lane.tenant)
    ]
    batch: dict[Lane, list[int]] = {}
    room = _BATCH_BYTES
    for job_id, size, lane in sorted(waiting)[:_BATCH]:
        if room > 0:
            batch.setdefault(lane, []).append(job_id)
            room -= size
    serial.advance(
        tx, {k for lane, ids in batch.items() for k in _file(tx, core, claim, lane, ids)}
    )
    return sum(map(len, batch.values()))


def _file(tx: Transaction, core: Core, claim: Claim, lane: Lane, ids: list[int]) -> set[str]:
    """Returns the serial keys whose lines they have joined."""
    runs = [Run(lane.handler, claim, *row) for row in tx.select(_LOCK, ids)]
    lane.handler.load(tx, runs)
    tenants: list[tuple[int, str]] = []
    lined_up: list[tuple[int, str, str]] = []
    errors: dict[int, str] = {}
    for run in runs:
        try:
            tenant, key = _keys(run)
        except Exception as error:
            errors[run.id] = f"Its key cannot be worked out. {Setback.of(error).error}"
            continue
        if key and not run.serial_key:
            lined_up.append((run.id, tenant, key))
        else:
            tenants.append((run.id, tenant))
    keyed_lane = lane.key.removesuffix(KEYED) + KEYED
    _update(tx, _SET_TENANT, tenants, keyed_lane)
    _update(tx, _JOIN_LINE, lined_up, keyed_lane)
    tx.change(_BLAME, list(errors), list(errors.values()))
    transitions.bury(tx, core, list(errors))
    return {key for _, _, key in lined_up}


def _keys(run: Run) -> tuple[str, str | None]:
    handler = run.handler
    try:
        return handler.keys(handler.decode(run) if handler.controls.need_arguments else ())
    except (InvalidPayload, Snooze):
        # It cannot run here, but if its stored fields tell its key, it keeps its place in line.
        data = decode_plain(handler.stored_payload(run))
        return handler.controls.keys(lambda by: _pick_plain(data, by))


def _pick_plain(data: object, by: object) -> object:
    if callable(by):
        raise InvalidPayload("The stored payload does not fit the handler.")
    return pick(data, by)  # type: ignore[arg-type]


def _update(tx: Transaction, shape: Update, rows: Sequence[tuple[object, ...]], lane: str) -> None:
    if rows:
        tx.change(shape, *zip(*rows, strict=True), lane=lane)
