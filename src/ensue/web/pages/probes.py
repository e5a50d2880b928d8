"""What machines ask for: health, and Prometheus's metrics."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import JSONResponse, Response

from ensue.errors import DatabaseUnavailable, SchemaMismatch
from ensue.jobs import queues, tallies
from ensue.jobs.status import read_workers
from ensue.spoken import duration
from ensue.web.census import LIVE_STATES
from ensue.web.health import ChoreHealth, check
from ensue.web.pages.overview import queue_names
from ensue.web.pages.readers import positions
from ensue.web.visit import Visit


def health(visit: Visit) -> Response:
    try:
        chores = _chores(visit)
    except (DatabaseUnavailable, SchemaMismatch) as error:
        return JSONResponse({"status": "bad", "error": str(error)}, 503)
    stopped = [each.name for each in chores if not each.ok]
    details = {
        each.name: {"ok": each.ok, "idle": each.idle, "error": each.error} for each in chores
    }
    report = {"status": "bad" if stopped else "ok", "stopped": stopped, "chores": details}
    return JSONResponse(report, 503 if stopped else 200)


def metrics(visit: Visit) -> Response:
    return Response(generate_latest(_Metrics(visit)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _chores(visit: Visit) -> list[ChoreHealth]:
    given = visit.expect("patience").get("patience")
    patience = None if given is None else duration(given)
    return visit.read(lambda tx: check(tx, visit.core, patience))


class _Metrics(Collector):
    """A figure that is still being counted is left out, and not given too low."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    def collect(self) -> Iterator[Metric]:
        visit, census = self._visit, self._visit.census
        chores, paused = _chores(visit), visit.read(queues.paused)
        names = queue_names(visit, paused)
        attempts = CounterMetricFamily(
            "ensue_attempts", "Attempts made.", labels=["name", "outcome"]
        )
        for name, tally in visit.read(lambda tx: tallies.by_name(tx, ever=True)).items():
            attempts.add_metric([name, "succeeded"], tally.succeeded)
            attempts.add_metric([name, "failed"], tally.failed)
        yield attempts
        depths = {(q, state): census.jobs(state, queue=q) for q in names for state in LIVE_STATES}
        held = {place: depth.number for place, depth in depths.items() if depth}
        yield _gauge("jobs", "Jobs that are not in history.", ("queue", "state"), held)
        waits = {(q,): census.oldest_wait(q) or 0 for q in names if depths[q, "ready"]}
        yield _gauge("queue_wait_seconds", "The age of its oldest ready job.", ["queue"], waits)
        on_hold = {(queue,): queue in paused for queue in names}
        yield _gauge("queue_paused", "Whether it is paused.", ["queue"], on_hold)
        done = {(each.name,): each.ok for each in chores}
        yield _gauge("chore_ok", "Whether it is being done.", ["chore"], done)
        lags = {(each.name,): each.lag for each in positions(visit)}
        yield _gauge("projection_lag", "Events that it has yet to read.", ["name"], lags)
        alive = sum(worker.alive for worker in visit.read(read_workers))
        yield GaugeMetricFamily("ensue_workers", "Workers that are alive.", alive)
        for name, text, figure in (
            ("overdue_jobs", "Jobs due for over five minutes.", census.overdue()),
            ("unrouted_events", "Events that no worker has routed.", census.size("unrouted")),
            ("stuck_sagas", "Sagas that a dead job holds up.", census.size("stuck sagas")),
        ):
            if figure.accuracy != "at least":
                yield GaugeMetricFamily(f"ensue_{name}", text, figure.number)


def _gauge(name: str, text: str, labels: Iterable[str], values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"ensue_{name}", text, labels=list(labels))
    for place, value in values.items():
        family.add_metric(place, float(value))
    return family
