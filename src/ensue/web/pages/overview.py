"""The front page."""

from collections.abc import Iterable
from functools import partial

from starlette.responses import Response

from ensue.doctor import Finding, diagnose
from ensue.jobs import queues
from ensue.jobs.status import read_workers
from ensue.web import health
from ensue.web.census import LIVE_STATES
from ensue.web.charts import RANGES, charts
from ensue.web.visit import Visit


def page(visit: Visit) -> Response:
    visit.expect("range")
    census, chosen = visit.census, visit.choice("range", RANGES, "10m")
    paused = visit.read(queues.paused)
    return visit.render(
        "overview",
        ranges=RANGES,
        chosen=chosen,
        charts=visit.read(lambda tx: charts(tx, census.now, RANGES[chosen])),
        queues=queue_names(visit, paused),
        paused=paused,
        workers=visit.read(read_workers),
        chores=visit.read(lambda tx: health.check(tx, visit.core, None)),
        findings=_findings(visit),
    )


def queue_names(visit: Visit, paused: Iterable[str]) -> list[str]:
    """Those that are paused or hold jobs, and those that this app would use."""
    held = {lane.queue for state in LIVE_STATES for lane in visit.census.lanes(state) or ()}
    return sorted({*paused, *held, *(handler.queue for handler in visit.core.handlers.values())})


def _findings(visit: Visit) -> list[Finding] | None:
    examine = partial(diagnose, visit.app)
    if all(map(visit.census.is_few, LIVE_STATES)):
        return examine()
    return visit.background.latest("doctor", examine)


def change_queue(visit: Visit) -> Response:
    action, queue = visit.action(("pause", "resume")), visit.expect("name").get("name", "")
    (visit.app.queues.pause if action == "pause" else visit.app.queues.resume)(queue)
    return visit.done(f"{action.title()}d the queue {queue}.")
