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
from ensue.storage.statements import Select, Update, within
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
    f"""{_FILE}, serial_key = given_serial_key, waiting = given_waiting,
    state = CASE given_waiting WHEN 1 THEN 'blocked' ELSE 'ready' END""",
    given=("tenant", "serial_key", "waiting"),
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
    for job_id, _, lane in within(_BATCH_BYTES, sorted(waiting)[:_BATCH]):
        batch.setdefault(lane, []).append(job_id)
    filed = sorted(
        each for lane, ids in batch.items() for each in _read(tx, core, claim, lane, ids)
    )
    # The first job of a key that nobody has takes it at once, which saves writing it twice.
    in_use = serial.heads(tx, {key for _, _, key, _ in filed if key}).keys()
    taken: set[str] = set()
    updates: dict[tuple[Update, str], list[tuple[object, ...]]] = {}
    for job_id, tenant, key, lane_key in filed:
        if key:
            row = job_id, tenant, key, int(key in in_use or key in taken)
            updates.setdefault((_JOIN_LINE, lane_key), []).append(row)
            taken.add(key)
        else:
            updates.setdefault((_SET_TENANT, lane_key), []).append((job_id, tenant))
    for (shape, lane_key), rows in updates.items():
        tx.change(shape, *zip(*rows, strict=True), lane=lane_key)
    serial.advance(tx, in_use)
    return sum(map(len, batch.values()))


def _read(
    tx: Transaction, core: Core, claim: Claim, lane: Lane, ids: list[int]
) -> list[tuple[int, str, str | None, str]]:
    """Each job's id, tenant, new serial key and new lane. One that has none of those dies."""
    runs = [Run(lane.handler, claim, *row) for row in tx.select(_LOCK, ids)]
    lane.handler.load(tx, runs)
    keyed_lane, found, errors = lane.key.removesuffix(KEYED) + KEYED, [], {}
    for run in runs:
        try:
            tenant, key = _keys(run)
            found.append((run.id, tenant, None if run.serial_key else key, keyed_lane))
        except Exception as error:
            errors[run.id] = f"Its key cannot be worked out. {Setback.of(error).error}"
    tx.change(_BLAME, list(errors), list(errors.values()))
    transitions.bury(tx, core, list(errors))
    return found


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
