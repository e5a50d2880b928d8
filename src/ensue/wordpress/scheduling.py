"""`site.actions`: scheduling an action for PHP to run, through a job of our own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from ensue.codec import decode_plain, encode_plain
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.jobs.context import current_job
from ensue.jobs.intake import Enqueued
from ensue.jobs.options import check_label, refuse_unknown
from ensue.jobs.retry import Retry
from ensue.module import Module
from ensue.storage.joined import Tx
from ensue.storage.twins import twin
from ensue.times import MICROSECONDS, Duration, seconds, stamp
from ensue.wordpress import php
from ensue.wordpress.cron import Cron
from ensue.wordpress.php import Object, Reference
from ensue.wordpress.tables import Tables
from ensue.wordpress.writing import INDEXED, Request, write

Args = Sequence[Any] | Mapping[str, Any]

_LONGEST_ARGS = 8000
_FIELDS = ("Minutes", "Hours", "DayOfMonth", "Month", "DayOfWeek", "Year")


class SiteActionOptions(TypedDict, total=False):
    group: str
    unique: bool
    order: int
    """Action Scheduler's priority, from 0 to 255: lower runs first. The default is 10."""
    tx: Tx | None


class SiteActions:
    """Each call enqueues a job, whose result is the action's id, or 0 for a duplicate."""

    def __init__(self, site: Module, tables: Tables) -> None:
        def schedule_action(request: Request) -> int:
            if site._wired.core.database.is_throwaway:
                current_job().log("This is a test, so the real site was left alone.")
                return 0
            return write(tables, request, current_job().idempotency_key)

        # About a day of retries, since a site may well be down for hours.
        self._task = site.task(schedule_action, retry=Retry(times=30, max_delay=3600))

    def enqueue_async(
        self, hook: str, args: Args = (), **options: Unpack[SiteActionOptions]
    ) -> Enqueued:
        return self._send(_unix(None), Object("ActionScheduler_NullSchedule"), hook, args, options)

    def schedule_single(
        self,
        when: datetime | None,
        hook: str,
        args: Args = (),
        **options: Unpack[SiteActionOptions],
    ) -> Enqueued:
        due = _unix(when)
        times = {"*scheduled_timestamp": due, "-timestamp": due}
        return self._send(due, Object("ActionScheduler_SimpleSchedule", times), hook, args, options)

    def schedule_recurring(
        self,
        start: datetime | None,
        every: Duration,
        hook: str,
        args: Args = (),
        **options: Unpack[SiteActionOptions],
    ) -> Enqueued:
        due, interval = _unix(start), seconds(every, "every", positive=True)
        if interval % 1:
            raise ConfigurationError(f"Action Scheduler takes whole seconds, not {every!r}.")
        timing = _recurring(due, due, int(interval)) | {"-interval_in_seconds": int(interval)}
        schedule = Object("ActionScheduler_IntervalSchedule", timing)
        return self._send(due, schedule, hook, args, options)

    def schedule_cron(
        self,
        start: datetime | None,
        expression: str,
        hook: str,
        args: Args = (),
        **options: Unpack[SiteActionOptions],
    ) -> Enqueued:
        """`expression` is in Action Scheduler's dialect, and in UTC."""
        first = _unix(start) // 60 * 60
        try:
            cron = Cron(str(expression))
            due = _unix(cron.first_from(datetime.fromtimestamp(first, UTC)))
        except ConfigurationError as error:
            raise ConfigurationError(f"Action Scheduler cannot use this: {error}.") from None
        if cron.trips_php:
            raise ConfigurationError(
                f"Action Scheduler miscounts or fails on {expression!r}. Avoid LW, 29W to 31W, "
                "and # with Saturday or Sunday."
            )
        fields = [Object(f"CronExpression_{name}Field") for name in _FIELDS[: len(cron.parts)]]
        factory = Object("CronExpression_FieldFactory", {"-fields": fields})
        parsed = Object("CronExpression", {"-cronParts": cron.parts, "-fieldFactory": factory})
        timing = _recurring(due, first, parsed) | {"-cron": Reference(4)}  # `parsed` again
        return self._send(due, Object("ActionScheduler_CronSchedule", timing), hook, args, options)

    aenqueue_async, aschedule_single = twin(enqueue_async), twin(schedule_single)
    aschedule_recurring, aschedule_cron = twin(schedule_recurring), twin(schedule_cron)

    def _send(
        self, due: int, schedule: Object, hook: str, args: Args, options: SiteActionOptions
    ) -> Enqueued:
        refuse_unknown(options, SiteActionOptions, "An action")
        group, order = options.get("group") or "", options.get("order", 10)
        if type(order) is not int:
            raise ConfigurationError(f"order= is a whole number from 0 to 255, not {order!r}.")
        request = Request(
            check_label(hook, "A hook", INDEXED),
            _encoded(args),
            group and check_label(group, "A group", 255),
            min(max(order, 0), 255),
            bool(options.get("unique")),
            due,
            php.serialize(schedule),
        )
        return self._task.using(tx=options.get("tx")).enqueue(request)


def _unix(moment: datetime | None) -> int:
    return max(stamp(moment or datetime.now(UTC), "An action's time") // MICROSECONDS, 1)


def _recurring(due: int, first: int, recurrence: object) -> dict[str, object]:
    return {
        "*scheduled_timestamp": due,
        "*first_timestamp": first,
        "*recurrence": recurrence,
        "-start_timestamp": due,
    }


def _encoded(args: Args) -> str:
    if not isinstance(args, list | tuple | Mapping):
        raise InvalidPayload(f"An action's arguments are a list or a dict, not {args!r:.60}.")
    plain = dict(args) if isinstance(args, Mapping) else list(args)
    encoded = php.json_encode(decode_plain(encode_plain(plain, 2**20, "the action's arguments")))
    if len(encoded) > _LONGEST_ARGS:
        raise InvalidPayload(
            f"Action Scheduler takes {_LONGEST_ARGS:,} bytes of arguments, and these are "
            f"{len(encoded):,}. Pass an id instead."
        )
    return encoded
