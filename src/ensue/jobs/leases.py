"""Workers' heartbeats, and rescuing the jobs of those that fall silent."""

import logging
from collections.abc import Callable, Container, Sequence
from itertools import pairwise, starmap

from ensue.jobs import log, transitions
from ensue.jobs.core import Chore, Core
from ensue.jobs.lanes import Scope, keys_in
from ensue.jobs.suspects import SUSPECT_AFTER
from ensue.storage.statements import Delete, Insert, Select, Update, bound, to_json
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, microseconds

FATAL_CRASHES = SUSPECT_AFTER + 3
"""The last three were on its own."""

_MISSED = 3 * MICROSECONDS
_MOST_GAPS = 100

_REGISTER = Insert(
    "ensue_workers",
    (
        ("started_at", "{now}"),
        ("seen_at", "{now}"),
        *bound("lease", "concurrency", "handlers", "queues"),
    ),
    ("name",),
)
_SILENT = "seen_at + lease < {now}"
_LOCK_SILENT = Select("ensue_workers", "id, name", "{skip_locked}", where=_SILENT)
_DOUBT = Update("ensue_workers", "doubted_at = {now}", where="doubted_at IS NULL")
_FORGET = Delete("ensue_workers")
_LOCK_HELD = Select(
    "ensue_jobs",
    "id, crashes, cancelling",
    "{skip_locked}",
    where="(state = 'running') IS TRUE AND worker_id = :worker_id",
)
_COUNT_CRASH = Update("ensue_jobs", "crashes = crashes + 1, claim = 0")
_BLAME = Update("ensue_jobs", "error = :error")


def register(
    tx: Transaction,
    core: Core,
    name: str,
    lease: float,
    concurrency: int,
    scope: Scope,
) -> int:
    def takes(name: str) -> bool:
        return (handler := core.handlers.get(name)) is not None and scope.takes(name, handler)

    columns = {
        "lease": microseconds(lease),
        "concurrency": concurrency,
        "handlers": to_json(sorted(filter(takes, core.handlers))),
        "queues": None if scope.queues is None else to_json(sorted(scope.queues)),
    }
    return tx.insert(_REGISTER, columns, [name])[0]


def renew(tx: Transaction, worker_id: int) -> bool:
    """False if the worker has been given up for dead."""
    sql = "UPDATE ensue_workers SET seen_at = {now}, doubted_at = NULL WHERE id = :id"
    return bool(tx.execute(sql, id=worker_id))


def retire(tx: Transaction, worker_id: int) -> None:
    reconcile(tx, worker_id, held=())
    tx.change(_FORGET, [worker_id])


def reconcile(tx: Transaction, worker_id: int, held: Container[int]) -> None:
    """Gives back rows that a worker owns without knowing it: the reply to its claim was lost."""
    sql = "SELECT id FROM ensue_jobs {claim_index} WHERE state = 'running' AND worker_id = :id"
    unknown = [job_id for job_id in tx.column(sql, id=worker_id) if job_id not in held]
    transitions.release(tx, [row[0] for row in tx.select(_LOCK_HELD, unknown, worker_id=worker_id)])


def in_flight(
    tx: Transaction, awaits: Callable[[str, str], bool], chores: Sequence[Chore], only_overdue: bool
) -> bool:
    """Whether a chore is due, or a lane that the caller awaits has a job ready or running; if
    asked, running only under a worker that has missed beats.
    """
    healthy = f"SELECT id FROM ensue_workers WHERE seen_at + {_MISSED} > {{now}} AND NOT {_SILENT}"
    owner = f"AND worker_id NOT IN ({healthy})" if only_overdue else ""
    lanes = "SELECT DISTINCT lane, '%s' FROM ensue_jobs {claim_index} WHERE state = '%s'"
    running, ready = f"{lanes % ('running', 'running')} {owner}", lanes % ("ready", "ready")
    if any(starmap(awaits, tx.rows(running))):
        return True
    passed_over = keys_in(tx, "ready")
    if any(awaits(lane, "ready") for lane in passed_over):
        return True
    # Other workers move work between those states, so only one statement can show there is none.
    due = " OR ".join(["FALSE", *(f"({chore.due}) <= {{now}}" for chore in chores)])
    # It reads only between the lanes just passed over, which may hold any number of rows.
    edges = {f"edge_{i}": lane for i, lane in enumerate(["", *passed_over[:_MOST_GAPS]])}
    gaps = [f"{ready} AND lane > :{low} AND lane < :{high}" for low, high in pairwise(edges)]
    gaps.append(f"{ready} AND lane > :edge_{len(gaps)}")
    sql = " UNION ALL ".join([running, *gaps, f"SELECT '', CASE WHEN {due} THEN 'due' END"])
    found = [*tx.rows(sql, **edges), *((lane, "ready") for lane in passed_over)]
    return any(awaits(lane, state) if lane else state for lane, state in found)


def rescue(tx: Transaction, core: Core, watched: float, *, brief: bool) -> int:
    """Frees the jobs of silent workers.

    Silence proves nothing if the database was away, so only workers whose whole lease fits into
    the `watched` seconds for which the caller has been able to write are given up. A `brief`
    caller may never watch that long. It notes its doubt, which counts once it is two leases old.
    """
    long_doubted = "OR doubted_at + 2 * lease < {now}" if brief else ""
    sql = f"SELECT id, lease <= :watched {long_doubted} FROM ensue_workers WHERE {_SILENT}"
    silent = tx.rows(sql, watched=microseconds(watched))
    locked = dict(map(tuple, tx.select(_LOCK_SILENT, [i for i, sure in silent if sure or brief])))
    tx.change(_DOUBT, list(locked))
    return _give_up(tx, core, {i: locked[i] for i, sure in silent if sure and i in locked})


def rescue_now(tx: Transaction, core: Core, name: str) -> int:
    """For a supervisor, which has seen the process end."""
    ids = tx.column("SELECT id FROM ensue_workers WHERE name = :name", name=name)
    return _give_up(tx, core, dict.fromkeys(ids, name))


def _give_up(tx: Transaction, core: Core, names: dict[int, str]) -> int:
    tx.change(_FORGET, list(names))
    # Orphans are sought afresh, since a worker may claim just after it was given up.
    orphans: dict[int, list[int]] = {}
    for job_id, worker_id in tx.rows(
        """SELECT id, worker_id FROM ensue_jobs {claim_index}
        WHERE state = 'running' AND worker_id NOT IN (SELECT id FROM ensue_workers)"""
    ):
        orphans.setdefault(worker_id, []).append(job_id)
    return sum(
        _free(tx, core, ids, worker_id, names.get(worker_id, f"worker {worker_id}"))
        for worker_id, ids in orphans.items()
    )


def _free(tx: Transaction, core: Core, ids: list[int], worker_id: int, runner: str) -> int:
    rows = tx.select(_LOCK_HELD, ids, worker_id=worker_id)
    ids = [job_id for job_id, _, _ in rows]
    cancelled = {job_id for job_id, _, cancelling in rows if cancelling}
    fatal = {job_id for job_id, crashes, _ in rows if crashes + 1 >= FATAL_CRASHES} - cancelled
    message = f"Interrupted: {runner} died or fell silent. No attempt was used."
    log.write(tx, [log.Entry(job_id, "interrupted", message, logging.WARNING) for job_id in ids])
    tx.change(_COUNT_CRASH, ids)
    error = (
        f"Crashed its worker {FATAL_CRASHES - SUSPECT_AFTER} times while running alone. "
        "Look for a segmentation fault, os._exit or running out of memory."
    )
    tx.change(_BLAME, sorted(fatal), error=error)
    transitions.bury(tx, core, sorted(fatal))
    transitions.cancel(tx, core, dict.fromkeys(cancelled, "Cancelled"))
    transitions.release(tx, sorted(set(ids) - fatal - cancelled))
    return len(ids)
