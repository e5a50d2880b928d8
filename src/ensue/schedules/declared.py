"""Schedules in code. One is fired only by workers whose code has it, exactly as it is stored.

So nothing has to be deleted, and code that lacks a schedule does it no harm. A changed definition
is stored when its process starts. Workers with another leave it alone while any worker renews it.
"""

import math
from collections.abc import Iterable

from ensue.errors import ConfigurationError
from ensue.jobs.core import Chore, Core
from ensue.jobs.enqueue import filing_of
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions
from ensue.schedules import firing, plans
from ensue.schedules.plans import Plan, Stored, Timing, digest_of
from ensue.signatures import can_take
from ensue.storage.statements import Update
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS

_RENEW_AFTER = 20 * MICROSECONDS
_ABANDONED_AFTER = 3 * _RENEW_AFTER

_RENEW = Update("ensue_schedules", "seen_at = {now}")


def renewed_since(tx: Transaction) -> float:
    """A schedule last seen before this has no worker. A worker that leaves takes its row along."""
    sql = "SELECT MIN(id), {now} FROM ensue_workers WHERE seen_at + lease >= {now}"
    worker, now = tx.rows(sql)[0]
    return math.inf if worker is None else int(now) - _ABANDONED_AFTER


class TaskOptions(HandlerOptions, Timing, total=False):
    """What `@app.task` takes."""


def plan_for(handler: Handler, timing: Timing) -> Plan | None:
    if all(timing.get(option) is None for option in Timing.__optional_keys__):
        return None
    if not can_take(handler.fn, 0):
        raise ConfigurationError(
            f"{handler.name} has a schedule, so it is called with no arguments. Give its "
            "parameters defaults, or use app.schedules.set(…, args=…)."
        )
    return plans.plan_of(handler.name, handler.name, "{}", filing_of(handler), timing)


class Declared:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.plans: dict[str, Plan] = {}
        self._digests: dict[str, str] = {}
        """Of each definition, by that of its name. Both are hexadecimal, and so safe in SQL."""
        self._chore_index = len(core.chores)
        core.chores.append(self._chore(due="NULL"))

    def add(self, plan: Plan) -> None:
        self.plans[plan.name] = plan
        self._digests[digest_of(plan.name)] = plan.digest
        self._core.database.declare(self._introduce)
        # Due at once if a row is missing. Otherwise, when another definition's workers may have
        # gone, or at the next tick, or when it is time to renew.
        self._core.chores[self._chore_index] = self._chore(
            f"""SELECT CASE WHEN COUNT(*) < {len(self.plans)} THEN 0 ELSE MIN(CASE
                WHEN digest NOT IN ({_listed(self._digests.values())})
                THEN seen_at + {_ABANDONED_AFTER}
                WHEN wake_at < seen_at + {_RENEW_AFTER} THEN wake_at
                ELSE seen_at + {_RENEW_AFTER}
            END) END FROM ensue_schedules WHERE code_key IN ({_listed(self._digests)})"""
        )

    def _chore(self, due: str) -> Chore:
        return Chore("fire declared schedules", due, self._tend)

    def _introduce(self, tx: Transaction) -> None:
        if sum(map(self._is_ours, plans.find(tx, *self.plans))) < len(self.plans):
            self._store(tx, starting=True)

    def _tend(self, tx: Transaction) -> int:
        ours = self._store(tx, starting=False)
        return tx.change(_RENEW, ours) + firing.fire(tx, self._core, ours)

    def _store(self, tx: Transaction, *, starting: bool) -> list[int]:
        """Returns the ids of those that are stored as this code has them."""
        found = {each.plan.name for each in plans.find(tx, *self.plans)}
        for name in sorted(self.plans.keys() - found):
            plans.add(tx, self.plans[name], digest_of(name))
        now, ours = plans.clock(tx), []
        ids = [each.id for each in plans.find(tx, *self.plans)]
        # A worker passes over one that somebody's open transaction has changed.
        for old in plans.lock(tx, ids, wait=starting):
            plan = self.plans[old.plan.name]
            if not self._is_ours(old):
                # Old code that restarts in mid-deploy is not a rollback, so it waits its turn too.
                waits = not starting or old.replaced == plan.digest
                if waits and old.code_key and old.seen_at > renewed_since(tx):
                    continue
                # A worker that has been waiting its turn makes up for the ticks it held back.
                since = now if starting else min(max(old.seen_at, old.last_run_at), now)
                plans.replace(tx, old, plan, since, digest_of(plan.name))
            ours.append(old.id)
        return ours

    def _is_ours(self, stored: Stored) -> bool:
        return self._digests.get(stored.code_key) == stored.digest


def _listed(digests: Iterable[str]) -> str:
    return ", ".join(map(repr, digests))
