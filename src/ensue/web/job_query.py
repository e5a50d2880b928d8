"""The filter on the jobs page, and the cheapest way to walk it."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC
from typing import Any

from ensue.doctor.checkup import count_up_to
from ensue.errors import ConfigurationError
from ensue.jobs.enqueue import split_lane
from ensue.jobs.filters import Filters, Selection, check_id
from ensue.jobs.lanes import keys_in
from ensue.jobs.records import FINAL_STATES, HISTORY_STATES
from ensue.jobs.transitions import BATCH
from ensue.spoken import moment
from ensue.storage.schema.jobs import STATES
from ensue.storage.transaction import Transaction
from ensue.times import stamp
from ensue.web import summaries
from ensue.web.census import FEW, OVERDUE_AFTER
from ensue.web.error_groups import error_group, gist
from ensue.web.summaries import JobSummary
from ensue.web.visit import Visit, spelled
from ensue.web.walk import BROWSING, SEARCHING, Source, Walk

FILTERS = (
    *("state", "search", "name", "queue", "group", "argument", "since", "until"),
    *("batch", "parent", "error"),  # which only links set
)
TABS = ("all", "scheduled", "blocked", "ready", "running", "overdue", *FINAL_STATES)

_STATES_OF = {"all": STATES, "overdue": ("ready", "scheduled")}
_USUAL_SORT = dict.fromkeys(FINAL_STATES, "-time") | {"scheduled": "time", "all": "-id"}
_SORTS = ("id", "time", "name", "queue", "attempts", "took")


def _argument(given: str) -> tuple[str, str]:
    """A field's name, which may be blank, and its value."""
    named = re.fullmatch(r"([\w.-]+) *= *([^=].*|)", given, re.DOTALL)
    field, value = named.groups() if named else ("", given)
    if field and not value:
        raise ConfigurationError("Give the argument a value, as in order_id=A-1, or quote it all.")
    quoted = len(value) > 2 and value[0] == value[-1] and value[0] in "\"'"
    return field, value[1:-1] if quoted else value


class JobQuery:
    def __init__(self, visit: Visit, tx: Transaction, only: Collection[str] | None = None) -> None:
        """For a change, `only` is the states that it applies to."""
        given = self._given = visit.params
        self._exact, only = only is not None, only or STATES
        self.tab = visit.choice("state", TABS, "all")
        self.states = [s for s in _STATES_OF.get(self.tab, [self.tab]) if s in only]
        if not self.states:
            raise ConfigurationError(f"That applies only to jobs that are {' or '.join(only)}.")
        self._field, self._value = _argument(given.get("argument", ""))
        self.searches = "search" in given or "argument" in given
        self.seconds = SEARCHING if self.searches else BROWSING
        self._time = "finished_at" if self.tab in FINAL_STATES else "run_at"
        self._visit, self._lanes = visit, self._live_lanes(tx)
        self._selection = self._select(visit)
        self._params: dict[str, Any] = self._selection.params
        self._period = self._bound_time(visit)
        self._few = self._narrow_to_few(tx)
        self._choose_sort(visit)

    def walk(self) -> Walk[JobSummary]:
        by = self.sort.lstrip("-")
        shown = "COALESCE(finished_at, run_at)" if self.tab == "all" else self._time
        column = {"time": shown, "took": "finished_at - started_at"}.get(by, by)
        where = self._selection.where()
        matches = {table: " AND ".join([w, *self._period]) for table, w in where.items()}
        if self._few:
            sources = [Source(*self._few[table], match) for table, match in matches.items()]
        elif by == "time" and self.tab in HISTORY_STATES:
            narrow = " AND ".join([f"state = '{self.tab}'", *self._period])
            sources = [Source("ensue_history {finished_index}", narrow, *matches.values())]
        elif by == "time":  # of scheduled jobs, which wake when they are due
            narrow = " AND ".join(["run_at > 0", *self._period]).replace("run_at", "wake_at")
            column = "wake_at"
            sources = [Source("ensue_jobs {wake_index}", narrow, *where.values())]
        else:
            sources = [Source(table, "TRUE", match) for table, match in matches.items()]
        # No index is in order of `id + 0`, so a planner has to take the one that narrows.
        columns = (column, "id") if by != "id" else ("id + 0",) if self._few else ("id",)
        walk = Walk(sources, self._load, self._params, columns, self.sort.startswith("-"))
        walk.weigh = summaries.job_sizes if self.searches else None
        if "error" in self._given:  # SQL matches only its type, so many are then left out
            walk.stride = 300
        return walk

    def walk_ids(self) -> Walk[int]:
        """For a change to them all: from the newest down, so that it meets no newcomer."""
        self.sort = "-id"
        walk = self.walk()
        needs_confirming = self.searches or "error" in self._given

        def load(tx: Transaction, ids: list[int]) -> Mapping[int, int]:
            return {job_id: job_id for job_id in (self._load(tx, ids) if needs_confirming else ids)}

        stride = 100 if needs_confirming else BATCH
        return Walk(walk.sources, load, self._params, walk.columns, stride=stride, weigh=walk.weigh)

    def _choose_sort(self, visit: Visit) -> None:
        """A few jobs sort by anything. Many sort only by what has an index."""
        indexed = self.tab in (*HISTORY_STATES, "scheduled")
        known = [each for each in _SORTS if each != "took" or self.tab == "succeeded"]
        self.sorts = known if self._few else ["id", "time"] if indexed else ["id"]
        usual = _USUAL_SORT.get(self.tab, "id")
        self.sort = visit.choice("sort", [sign + s for s in known for sign in ("", "-")], usual)
        self.too_many_to_sort = "sort" in self._given and self.sort.lstrip("-") not in self.sorts
        if self.sort.lstrip("-") not in self.sorts:
            self.sort = usual if usual.lstrip("-") in self.sorts else "-id"

    def _load(self, tx: Transaction, ids: list[int]) -> Mapping[int, JobSummary]:
        found = summaries.jobs(tx, ids, whole=self.searches)
        return {job_id: job for job_id, job in found.items() if self._confirms(job)}

    def _confirms(self, job: JobSummary) -> bool:
        """SQL finds candidates in the stored text. This checks them against what is shown."""
        search, group = self._given.get("search"), self._given.get("error")
        return (
            job.state in self.states
            and (not search or job.contents.has_text(search, job.name, job.error))
            and (not self._value or job.contents.has_field(self._field, self._value))
            and (not group or group == error_group(gist(job.raw_error)))
        )

    def _live_lanes(self, tx: Transaction) -> list[str]:
        if not self._given.keys() & {"name", "queue"}:
            return []
        live = [state for state in self.states if state not in HISTORY_STATES]
        return sorted({lane for state in live for lane in keys_in(tx, state)})

    def _select(self, visit: Visit) -> Selection:
        given, handlers = self._given, visit.core.handlers
        places = [*map(split_lane, self._lanes), *((n, h.queue) for n, h in handlers.items())]
        self._names = self._spellings("name", [name for name, _ in places])
        self._queues = self._spellings("queue", [queue for _, queue in places])
        kind = given.get("error", "").partition(".")[0]
        filters: Filters = {
            "state": self.states,
            "name": self._names,
            "queue": self._queues,
            "group": self._spellings("group", [h.group or "" for h in handlers.values()]),
            "batch_id": check_id(given["batch"], "batch") if "batch" in given else None,
            "parent_id": check_id(given["parent"], "job") if "parent" in given else None,
            "search": self._value or given.get("search") or kind or None,
        }
        return Selection(visit.core, filters)

    def _spellings(self, param: str, known: Collection[str]) -> set[str] | None:
        """A list forgives the letter case. A change does not: both spellings may be in use."""
        if (given := self._given.get(param)) is None:
            return None
        return {given} if self._exact else {given, spelled(given, known) or given}

    def _bound_time(self, visit: Visit) -> list[str]:
        period = []
        if "since" in self._given:
            self._params["since"] = stamp(moment(self._given["since"], "since", UTC), "since")
            period.append(f"{self._time} >= :since")
        if "until" in self._given:
            self._params["until"] = stamp(moment(self._given["until"], "until", UTC), "until")
            period.append(f"{self._time} <= :until")
        if len(period) == 2 and self._params["since"] > self._params["until"]:
            raise ConfigurationError("Since is later than until, so nothing can match. Swap them.")
        if self.tab == "overdue":
            self._params["late"] = visit.census.now - OVERDUE_AFTER
            period.append("run_at <= :late")
        return period

    def _narrow_to_few(self, tx: Transaction) -> dict[str, tuple[str, str]]:
        """Each table's index and condition, if those leave few enough to sort by anything."""
        narrowed, room = {}, FEW
        for table in self._selection.where():
            in_history = table == "ensue_history"
            states = [state for state in self.states if (state in HISTORY_STATES) == in_history]
            conditions = [f"state IN ({', '.join(map(repr, states))})"]
            index = "{finished_index}" if in_history else "{claim_index}"
            if "parent" in self._given:
                self._params["parent"] = check_id(self._given["parent"], "job")
                conditions, index = ["parent_id = :parent"], ""
            elif in_history:
                conditions += self._period if self._time == "finished_at" else ()
            elif self._names or self._queues:
                conditions.append(self._among_lanes())
            narrowed[table] = f"{table} {index}", " AND ".join(conditions)
            room -= count_up_to(tx, " WHERE ".join(narrowed[table]), FEW + 1, **self._params)
            if room < 0:
                return {}
        return narrowed

    def _among_lanes(self) -> str:
        handlers = filter(None, map(self._visit.core.handlers.get, self._names or ()))
        names = {*(self._names or ()), *(n for h in handlers for n in (h.name, *h.aliases))}
        lanes = [
            lane
            for lane in self._lanes
            for name, queue in [split_lane(lane)]
            if name in (names or [name]) and queue in (self._queues or [queue])
        ]
        named = {f"lane_{index}": lane for index, lane in enumerate(lanes or [""])}
        self._params |= named
        return f"lane IN (:{', :'.join(named)})"
