"""`app.schedules`: setting schedules at run time, and managing them all."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.jobs.core import Core
from ensue.jobs.enqueue import filing_of
from ensue.jobs.intake import Enqueued
from ensue.jobs.namespace import check_page
from ensue.jobs.options import check_label, refuse_unknown
from ensue.jobs.run import storable
from ensue.jobs.task import Enqueuer
from ensue.schedules import firing, plans
from ensue.schedules.declared import Declared, renewed_since
from ensue.schedules.plans import Stored, Timing
from ensue.schedules.records import Schedule, schedules_of
from ensue.storage.joined import Tx
from ensue.storage.schema import KEY_LENGTH
from ensue.storage.statements import Update
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin

_PAUSE = Update("ensue_schedules", "paused = 1, wake_at = NULL, awaited = NULL")
_RESUME = Update("ensue_schedules", "paused = 0, due_at = :due, wake_at = :due")
_RAN = Update("ensue_schedules", "last_job_id = :job_id, last_run_at = :now")


class Schedules:
    def __init__(self, core: Core, declared: Declared) -> None:
        self._core, self._database, self._declared = core, core.database, declared.plans

    def set(
        self,
        name: str,
        task: Enqueuer[...],
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        tx: Tx | None = None,
        **timing: Unpack[Timing],
    ) -> Schedule:
        """Adds or changes a schedule. Its next tick moves only if its timing has changed."""
        refuse_unknown(timing, Timing, "A schedule")
        if not isinstance(task, Enqueuer):
            raise ConfigurationError(f"A schedule runs a task, not {task!r}. Add @app.task to it.")
        if refused := task._options.keys() - {"queue", "priority", "group", "meta"}:
            raise ConfigurationError(
                f"A schedule's task cannot be using({min(refused)}=). Remove it."
            )
        if not isinstance(args, tuple | list):
            raise ConfigurationError(f"args= takes a tuple, as in (42,), not {args!r:.60}.")
        handler = task._handler
        payload = handler.arguments.encode(tuple(args), dict(kwargs or {}), self._core.max_payload)
        job = filing_of(handler) | task._options
        plan = plans.plan_of(_checked(name), handler.name, payload, job, timing)

        def store(tx: Transaction) -> Schedule:
            found = plans.find(tx, plan.name)
            if found and found[0].plan != plan:  # else it need not hold up the workers
                found = plans.lock(tx, [found[0].id])
            old = found[0] if found else plans.add(tx, plan)
            if old.code_key:
                raise InvalidState(
                    f"The schedule {plan.name!r} is declared in code. Change it there, "
                    "or use another name. If it has left the code, remove it first."
                )
            if old.plan == plan:
                return schedules_of(tx, self._core, self._declared, [old])[0]
            plans.replace(tx, old, plan, plans.clock(tx))
            return self._get(tx, plan.name)

        return self._database.run(store, tx)

    def get(self, name: str) -> Schedule:
        """Raises NotFound if there is no such schedule."""
        return self._database.read(lambda tx: self._get(tx, name))

    def list(self, *, limit: int | None = None, after: str = "") -> builtins.list[Schedule]:
        """By name. For the next page, pass the last one's name as `after`."""
        page = {"limit": check_page(limit, None)["limit"], "after": storable(after)}
        sql = f"""SELECT {plans.COLUMNS} FROM ensue_schedules
            WHERE name > :after ORDER BY name LIMIT :limit"""

        def read(tx: Transaction) -> builtins.list[Schedule]:
            found = [plans.stored_of(row) for row in tx.rows(sql, **page)]
            return schedules_of(tx, self._core, self._declared, found)

        return self._database.read(read)

    def pause(self, name: str) -> Schedule:
        """It makes no more jobs until it is resumed, whatever restarts in between."""

        def pause(tx: Transaction) -> Schedule:
            tx.change(_PAUSE, [self._lock(tx, name).id])
            return self._get(tx, name)

        return self._database.run(pause)

    def resume(self, name: str) -> Schedule:
        """Goes on with the next tick. Those that fell in the pause are not made up."""

        def resume(tx: Transaction) -> Schedule:
            old, now = self._lock(tx, name), plans.clock(tx)
            if old.paused:
                due = old.due_at
                due = due if due > now else old.plan.rule.passed(due, now).following
                tx.made_work |= bool(tx.change(_RESUME, [old.id], due=due))
            return self._get(tx, name)

        return self._database.run(resume)

    def run_now(self, name: str) -> Enqueued:
        """Makes one extra job. If that would overlap the last, returns the last as a duplicate."""

        def run_now(tx: Transaction) -> Enqueued:
            old, now = self._lock(tx, name), plans.clock(tx)
            if firing.unfinished(tx, [old]):
                return Enqueued(old.last_job_id, duplicate=True)
            (job_id,) = firing.enqueue(tx, self._core, [(old.plan, now)])
            tx.change(_RAN, [old.id], job_id=job_id, now=now)
            return Enqueued(job_id)

        return self._database.run(run_now)

    def remove(self, name: str, *, tx: Tx | None = None) -> bool:
        """Returns whether it was there. The jobs that it has already made stay."""
        name = _checked(name)

        def remove(tx: Transaction) -> bool:
            found = plans.find(tx, name)
            renewed = any(each.code_key and each.seen_at > renewed_since(tx) for each in found)
            if renewed or name in self._declared:
                raise InvalidState(
                    f"The schedule {name!r} is declared in code, and would come back. "
                    "Delete it there and wait until it is dormant, or pause it."
                )
            return bool(tx.change(plans.DELETE, [each.id for each in found]))

        return self._database.run(remove, tx)

    aset, aget, alist, aremove = twin(set), twin(get), twin(list), twin(remove)
    apause, aresume, arun_now = twin(pause), twin(resume), twin(run_now)

    def _get(self, tx: Transaction, name: str) -> Schedule:
        return schedules_of(tx, self._core, self._declared, [self._find(tx, name)])[0]

    def _find(self, tx: Transaction, name: str) -> Stored:
        return _one(plans.find(tx, _checked(name)), name)

    def _lock(self, tx: Transaction, name: str) -> Stored:
        return _one(plans.lock(tx, [self._find(tx, name).id]), name)


def _checked(name: object) -> str:
    return check_label(name, "A schedule's name", KEY_LENGTH).strip()


def _one(found: Sequence[Stored], name: str) -> Stored:
    if not found:
        raise NotFound(f"There is no schedule {name!r}. `ensue schedules` lists them.")
    return found[0]
