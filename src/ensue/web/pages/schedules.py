"""Schedules, with their recurrence in words."""

from datetime import UTC, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim
from starlette.responses import Response

from ensue.jobs import log
from ensue.schedules.records import Schedule
from ensue.web.masking import Mask
from ensue.web.visit import Visit
from ensue.web.walk import PAGE, Found
from ensue.wording import counted

_UNITS = (("week", 604_800), ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
_PAYLOAD = "SELECT payload FROM ensue_schedules WHERE name = :name"


def in_words(schedule: Schedule) -> str:
    if schedule.cron:
        return f"{_explained(schedule.cron)} ({schedule.timezone})"
    every = schedule.every or 0
    for unit, length in _UNITS:
        if every % length == 0:
            return f"Every {counted(int(every // length), unit).removeprefix('1 ')}"
    return f"Every {every:g} seconds"


@lru_cache(maxsize=1024)
def _explained(cron: str) -> str:
    return CronSim(cron, datetime.now(UTC)).explain()


def listing(visit: Visit) -> Response:
    given = visit.expect("from", "after")
    start = given.get("from", "")
    # Names are compared byte by byte, so this is just before every one that begins with `start`.
    before_start = start and start[:-1] + chr(max(ord(start[-1]) - 1, 1)) + "\U0010ffff"
    rows = visit.app.schedules.list(limit=PAGE + 1, after=given.get("after", before_start))
    found = Found(rows[:PAGE], rows[PAGE - 1].name if rows[PAGE:] else None)
    return visit.render("schedules", found=found, in_words=in_words)


def page(visit: Visit) -> Response:
    schedule, mask = visit.app.schedules.get(visit.expect("name").get("name", "")), Mask()
    arguments = mask.stored(visit.read(lambda tx: tx.value(_PAYLOAD, name=schedule.name)))
    zone = ZoneInfo(schedule.timezone)
    return visit.render(
        "schedule",
        schedule=schedule,
        words=in_words(schedule),
        mask=mask,
        arguments=mask.json(arguments, indent=2),
        runs=[run.astimezone(zone) for run in schedule.upcoming(10)],
    )


def change(visit: Visit) -> Response:
    action, name = visit.action(("pause", "resume", "run")), visit.expect("name").get("name", "")
    schedules = visit.app.schedules
    if action != "run":
        (schedules.pause if action == "pause" else schedules.resume)(name)
        return visit.done(f"{action.title()}d the schedule {name}.")
    with visit.app.transaction():
        job = schedules.run_now(name)
        if not job.duplicate:
            entry = log.Entry(job.id, "log", f"Run ahead of its schedule {visit.by}")
            visit.read(lambda tx: log.write(tx, [entry]))
    notice = "Its last job has not finished, so none was added." if job.duplicate else None
    return visit.done(notice or f"Made a job for {name}.", visit.url(f"/jobs/{job.id}"))
