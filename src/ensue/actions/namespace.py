"""`app.actions`: `do_action`, later. A single action is a job, and a recurring one a schedule."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from typing import Any, TypedDict, Unpack
from uuid import uuid4

from ensue.actions.as_job import USUAL_ORDER, encode_args, job_name, job_options
from ensue.actions.handlers import ActionHandler
from ensue.actions.search import UNFINISHED, WAITING, Action, Match, Search, states_in
from ensue.errors import ConfigurationError
from ensue.inline.callbacks import check_hook_name
from ensue.jobs import repairs
from ensue.jobs.core import Core
from ensue.jobs.intake import Enqueued, Intake
from ensue.jobs.namespace import check_page
from ensue.jobs.options import PRIORITY_LIMIT, JobOptions, refuse_unknown
from ensue.jobs.ties import ties_of
from ensue.schedules import plans
from ensue.schedules.plans import Stored, Timing, digest_of
from ensue.schedules.records import Schedule, schedules_of
from ensue.storage.joined import Tx
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import Duration, instant

Args = Sequence[Any]


class ActionOptions(TypedDict, total=False):
    group: str | None
    unique: bool
    """Adds nothing if one with this hook, arguments and group is waiting or running."""
    order: int
    """Lower runs first. The default is 10."""
    tx: Tx | None


class Actions:
    def __init__(self, core: Core) -> None:
        self._core, self._database = core, core.database

    def enqueue_async(
        self, hook: str, args: Args = (), **options: Unpack[ActionOptions]
    ) -> Enqueued:
        """Fires the hook as soon as a worker can."""
        return self.schedule_single(None, hook, args, **options)

    def schedule_single(
        self, when: datetime | None, hook: str, args: Args = (), **options: Unpack[ActionOptions]
    ) -> Enqueued:
        core, job = self._core, _checked(options)
        handler = ActionHandler(core.hooks, job_name(hook), awaits=False)
        payloads = [encode_args(args, core.max_payload)]
        key = digest_of([job["group"], list(args)]) if options.get("unique") else None
        intake = Intake(handler, job | {"at": when, "unique": key}, lambda payload: ())
        same = Search(hook, payloads[0], job["group"] or "") if key else None

        def store(tx: Transaction) -> Enqueued:
            # The key settles races. The search also finds one that was added without a key.
            if same and (found := same.find(tx, UNFINISHED, 1, recurring=False)):
                return Enqueued(found[0].job_id, duplicate=True)
            return intake.store(core, payloads, intake.keys(payloads), tx)[0]

        return self._database.run(store, options.get("tx"), atomic=False)

    def schedule_recurring(
        self,
        start: datetime | None,
        every: Duration,
        hook: str,
        args: Args = (),
        **options: Unpack[ActionOptions],
    ) -> Schedule:
        """Fires the hook at `start`, and at each multiple of `every` after it."""
        return self._recur({"start": start, "every": every}, hook, args, options)

    def schedule_cron(
        self,
        start: datetime | None,
        expression: str,
        hook: str,
        args: Args = (),
        *,
        timezone: str | tzinfo | None = None,
        **options: Unpack[ActionOptions],
    ) -> Schedule:
        """Fires the hook at each match from `start` on."""
        timing: Timing = {"start": start, "cron": expression, "timezone": timezone}
        return self._recur(timing, hook, args, options)

    def unschedule(
        self, hook: str, args: Args | None = None, group: str | None = None, *, tx: Tx | None = None
    ) -> Action | None:
        """Cancels the earliest waiting match, and returns it. A recurring one ends for good."""
        search = Search(check_hook_name(hook), self._payload(args), group)

        def cancel(tx: Transaction) -> Action | None:
            if not (found := search.find(tx, WAITING, 1)):
                return None
            first = found[0].action()
            job_ids = [first.job_id]
            # The match may be a schedule, or the job that one has made. Either way, both go.
            for each in _schedules(tx, search):
                if first.schedule == each.plan.name or first.job_id == each.last_job_id:
                    job_ids += [locked.last_job_id for locked in plans.lock(tx, [each.id])]
                    tx.change(plans.DELETE, [each.id])
            self._cancel(tx, job_ids)
            return first

        return self._database.run(cancel, tx)

    def unschedule_all(
        self,
        hook: str | None = None,
        args: Args | None = None,
        group: str | None = None,
        *,
        tx: Tx | None = None,
    ) -> int:
        """Cancels every waiting match, single or recurring, and returns how many."""
        if hook is None and not group:
            raise ConfigurationError("unschedule_all() needs a hook or a group.")
        search = Search(hook, self._payload(args), group)

        def cancel(tx: Transaction) -> int:
            removed = tx.change(plans.DELETE, sorted(each.id for each in _schedules(tx, search)))
            jobs = search.find(tx, WAITING, recurring=False)
            return removed + self._cancel(tx, [each.job_id for each in jobs])

        return self._database.run(cancel, tx)

    def next_scheduled(
        self, hook: str, args: Args | None = None, group: str | None = None, *, tx: Tx | None = None
    ) -> datetime | None:
        """When the earliest match is due. That is in the past if it is ready or running."""
        states = [state for state in UNFINISHED if state != "paused"]
        found = self._find(Search(hook, self._payload(args), group), states, 1, tx)
        return instant(found[0].run_at) if found else None

    def has_scheduled(
        self, hook: str, args: Args | None = None, group: str | None = None, *, tx: Tx | None = None
    ) -> bool:
        """Whether a match is waiting or running."""
        return bool(self._find(Search(hook, self._payload(args), group), UNFINISHED, 1, tx))

    def get_scheduled(
        self,
        hook: str | None = None,
        args: Args | None = None,
        group: str | None = None,
        *,
        state: str | Iterable[str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = 100,
        offset: int = 0,
        tx: Tx | None = None,
    ) -> list[Action]:
        """The earliest matches first. With no `state`, those that are waiting or running."""
        search, states = Search(hook, self._payload(args), group, since, until), states_in(state)
        check_page(limit, None)
        if not isinstance(offset, int) or offset < 0:
            raise ConfigurationError(f"offset is a whole number from 0, not {offset!r}.")
        end = check_page(None if limit is None else offset + limit, None)["limit"]
        return [each.action() for each in self._find(search, states, end, tx)[offset:]]

    aenqueue_async, aschedule_single = twin(enqueue_async), twin(schedule_single)
    aschedule_recurring, aschedule_cron = twin(schedule_recurring), twin(schedule_cron)
    aunschedule, aunschedule_all = twin(unschedule), twin(unschedule_all)
    anext_scheduled, ahas_scheduled = twin(next_scheduled), twin(has_scheduled)
    aget_scheduled = twin(get_scheduled)

    def _payload(self, args: Args | None) -> str | None:
        return None if args is None else encode_args(args, self._core.max_payload)

    def _find(self, search: Search, states: Sequence[str], limit: int, tx: object) -> list[Match]:
        return self._database.run(lambda tx: search.find(tx, states, limit), tx, atomic=False)

    def _recur(self, timing: Timing, hook: str, args: Args, options: ActionOptions) -> Schedule:
        core, task, job = self._core, job_name(hook), _checked(options)
        payload, unique = encode_args(args, core.max_payload), options.get("unique")
        suffix = digest_of([job["group"], list(args)]) if unique else uuid4().hex
        plan = plans.plan_of(f"{task}:{suffix}", task, payload, job, timing)
        search = Search(hook, payload, job["group"] or "")

        def store(tx: Transaction) -> Schedule:
            found = _schedules(tx, search, 1) if unique else []
            return schedules_of(tx, core, (), found or [plans.add(tx, plan)])[0]

        return self._database.run(store, options.get("tx"))

    def _cancel(self, tx: Transaction, job_ids: Iterable[int | None]) -> int:
        ids = sorted({job_id for job_id in job_ids if job_id})
        waiting = [each.id for each in ties_of(tx, ids) if each.state in WAITING]
        return repairs.cancel(tx, self._core, waiting, "by unschedule")


def _schedules(tx: Transaction, search: Search, limit: int | None = None) -> list[Stored]:
    recurring = search.find(tx, WAITING, limit, recurring=True)
    return plans.find(tx, *(each.schedule or "" for each in recurring))


def _checked(options: ActionOptions) -> JobOptions:
    refuse_unknown(options, ActionOptions, "An action")
    order, unique = options.get("order", USUAL_ORDER), options.get("unique", False)
    if not isinstance(order, int) or abs(USUAL_ORDER - order) > PRIORITY_LIMIT:
        raise ConfigurationError(f"order= is a whole number of up to nine digits, not {order!r}.")
    if not isinstance(unique, bool):
        raise ConfigurationError(f"An action's unique= is True or False, not {unique!r}.")
    return job_options(order, options.get("group"))
