"""Judges a finished run from the stored rows and the producers' ledgers alone.

It imports nothing of Ensue's or of the app's: what each parcel must lead to is stated again here.
"""

import json
import re
from collections import Counter, defaultdict, namedtuple
from itertools import accumulate, pairwise

RETURNED = {"relay": "Relayed", "Placed": "Forwarded"}
SUBSCRIBERS = {"Noted": ["glance"], "Placed": ["record", "forward", "follow", "doomed"]}
JOURNALLED = {"Placed", "Forwarded", "Relayed"}
LIMIT, TICK = 5, 250_000
# A cut connection costs these an attempt, so their counts can be anything.
TRANSACTIONAL = {"write", "record", "book", "cancel", "Journal"}
# By a trip's item: its status, the replies that it counted, and each list of effects that is right.
TRIPS = {
    0: ("finished", 3, ["book 0, book 1, book 2"]),
    1: ("finished", 3, ["book 0, book 1, book 2"]),
    2: ("aborted", 2, ["book 0, book 1, cancel 2, cancel 1, cancel 0"]),
    3: ("aborted", 1, ["book 0, book 1, cancel 1, cancel 0", "book 0, cancel 1, cancel 0"]),
    4: ("aborted", 1, ["book 0, cancel 1, cancel 0"]),
}

_LEFT = {
    "jobs have not ended": "ensue_jobs WHERE state <> 'dead'",
    "events are not routed": "ensue_events WHERE position IS NULL",
    "subscribers have not caught up": "ensue_subscriptions WHERE caught_up_to IS NOT NULL",
    "projections are behind": """ensue_projections
        WHERE position < (SELECT MAX(position) FROM ensue_events)""",
    "sagas have not ended": "ensue_sagas WHERE status NOT IN ('finished', 'aborted')",
}
UNFINISHED = "SELECT " + " + ".join(f"(SELECT COUNT(*) FROM {rows})" for rows in _LEFT.values())

Job = namedtuple("Job", "id name state attempts run_at event_id result parcel item")
Event = namedtuple("Event", "id name position parcel item")


def check(engine, parcels, version):
    """Returns the violations, and figures that show how much the run exercised."""
    with engine.connect() as connection:
        run = History(connection, parcels, version)
        violations = [f"{name}: {each}" for name, rule in RULES.items() for each in rule(run)]
        return violations, run.figures()


class History:
    def __init__(self, connection, parcels, version):
        self.rows = lambda sql: connection.exec_driver_sql(sql).all()
        self.parcels, self.version = parcels, version
        self.events = {
            row[0]: Event(*row[:-1], *_item(row[-1]))
            for row in self.rows("SELECT id, name, position, payload FROM ensue_events")
        }
        columns = "id, name, state, attempts, run_at, event_id, payload"
        self.jobs = [
            self._job(*row)
            for row in self.rows(
                f"""SELECT {columns}, result FROM ensue_history
                UNION ALL SELECT {columns}, NULL FROM ensue_jobs"""
            )
        ]
        self.effects = self.rows("SELECT kind, parcel, item, detail FROM chaos_effects ORDER BY id")
        self.stored = defaultdict(list)
        """The items of each parcel that exist, as jobs or events."""
        for each in (*self.jobs, *self.events.values()):
            if each.parcel in parcels and each.name == parcels[each.parcel].kind:
                self.stored[each.parcel].append(each.item)

    def _job(self, id, name, state, attempts, run_at, event_id, payload, result):
        event = self.events.get(event_id)
        item = (event.parcel, event.item) if event else _item(payload)
        name = re.sub(r"_v\d+$", "", name)
        return Job(id, name, state, attempts, run_at, event_id, result, *item)

    def count(self, rows):
        return self.rows(f"SELECT COUNT(*) FROM {rows}")[0][0]

    def items(self, kind):
        """Each that was stored, as (parcel, item)."""
        alike = (p for p in self.stored if self.parcels[p].kind == kind)
        return [(parcel, item) for parcel in alike for item in set(self.stored[parcel])]

    def spans(self, name, key):
        """For each key, its jobs' (start, end, job) in order of starting."""
        spans = defaultdict(list)
        for job in self.jobs:
            if job.name == name and job.result:
                spans[key(job)].append((*json.loads(job.result), job))
        return {key: sorted(alike) for key, alike in spans.items()}

    def peaks(self):
        """The most limited jobs that ran at once, for each tenant."""
        peaks = {}
        for tenant, spans in self.spans("limited", lambda job: job.parcel % 2).items():
            edges = sorted(edge for start, end, _ in spans for edge in ((start, 1), (end, -1)))
            peaks[tenant] = max(accumulate(step for _, step in edges))
        return peaks

    def figures(self):
        fates = Counter(parcel.fate for parcel in self.parcels.values())
        unknown = [p.id for p in self.parcels.values() if p.fate == "unknown"]
        return {
            "jobs": len(self.jobs),
            "events": len(self.events),
            "effects": len(self.effects),
            "sagas": self.count("ensue_sagas"),
            "sagas compensated": self.count("ensue_sagas WHERE status = 'aborted'"),
            "parcels acknowledged": fates["acknowledged"],
            "parcels rolled back": fates["rolled back"],
            "parcels unknown": len(unknown),
            "parcels unknown, yet stored": sum(each in self.stored for each in unknown),
            "jobs taken from a silent worker": self.count("ensue_logs WHERE kind = 'interrupted'"),
            f"most at once under a limit of {LIMIT}": max(self.peaks().values(), default=0),
        }


def _item(payload):
    fields = json.loads(payload or "{}")
    return fields.get("parcel"), fields.get("item")


def _once(what, expected, found):
    expected, found = set(expected), Counter(found)
    for each in expected | found.keys():
        if each not in expected:
            yield f"{what} {each} should not exist"
        elif (times := found[each]) != 1:
            yield f"{what} {each} " + (f"happened {times} times" if times else "is missing")


def exists_if_committed(run):
    committed = {id for (id,) in run.rows("SELECT id FROM chaos_parcels")}
    for parcel in run.parcels.values():
        items = sorted(run.stored.get(parcel.id, ()))
        if items and items != list(range(parcel.size)):
            yield f"{parcel} has {len(items)} items stored, {len(set(items))} of them distinct"
        if items and parcel.fate == "rolled back":
            yield f"{parcel} exists"
        if parcel.way != "alone" and bool(items) != (parcel.id in committed):
            yield f"{parcel} and its producer's own row did not commit together"
    for parcel in {each.parcel for each in (*run.jobs, *run.events.values())} - {None}:
        if parcel not in run.stored:
            yield f"there is work for parcel {parcel}, which was never stored"


def nothing_lost(run):
    for parcel in run.parcels.values():
        if parcel.fate == "acknowledged" and len(set(run.stored.get(parcel.id, ()))) < parcel.size:
            yield f"{parcel} is missing, in whole or in part"
    yield from _once("job", ids := [job.id for job in run.jobs], ids)
    positions = [event.position for event in run.events.values() if event.position]
    yield from _once("position", range(1, len(positions) + 1), positions)

    newcomers = [f"newcomer_{version}" for version in range(2, run.version + 1)]
    subscribers = SUBSCRIBERS | {"Placed": SUBSCRIBERS["Placed"] + newcomers}
    yield from _once(
        "delivery",
        [(name, e.id) for e in run.events.values() for name in subscribers.get(e.name, ())],
        [(job.name, job.event_id) for job in run.jobs if job.event_id and job.name != "Trip"],
    )

    ticks = [job.run_at for job in run.jobs if job.name == "tick"]
    [(last,)] = run.rows("SELECT last_run_at FROM ensue_schedules")
    yield from _once("tick", range(min(ticks), last + 1, TICK) if ticks or last else (), ticks)


def effects_happen_once(run):
    for effect, cause in (("write", "write"), ("record", "Placed")):
        found = [(parcel, item) for kind, parcel, item, _ in run.effects if kind == effect]
        yield from _once(f"the effect of {effect}", run.items(cause), found)
    echoes = [(job.parcel, job.item) for job in run.jobs if job.name == "echo"]
    yield from _once("the job enqueued by write", run.items("write"), echoes)
    for cause, name in RETURNED.items():
        found = [(e.parcel, e.item) for e in run.events.values() if e.name == name]
        yield from _once(f"the returned event {name}", run.items(cause), found)

    read = [(e.parcel, e.item, e.position) for e in run.events.values() if e.name in JOURNALLED]
    rows = [tuple(row[1:]) for row in run.effects if row.kind == "journal"]
    yield from _once("the projection's row", read, rows)
    for before, after in pairwise(row[-1] for row in rows):
        if after < before:
            yield f"the projection read position {after} after {before}"
    yield from _sagas(run)


def _sagas(run):
    steps = defaultdict(list)
    for kind, parcel, item, leg in run.effects:
        if kind in ("book", "cancel"):
            steps[parcel, item].append(f"{kind} {leg}")
    sagas = [
        (tuple(map(int, re.findall(r"\d+", key))), status, json.loads(state or "{}"))
        for key, status, state in run.rows("SELECT saga_key, status, payload FROM ensue_sagas")
    ]
    yield from _once("saga", run.items("Requested"), [trip for trip, _, _ in sagas])
    for trip, status, state in sagas:
        *end, right = TRIPS[trip[1]]
        done = ", ".join(steps[trip])
        if [status, state.get("booked")] != end or done not in right:
            yield f"saga {trip} is {status} with {state}, after: {done}"


def failures_stay_apart(run):
    for job in run.jobs:
        states, attempts = {"succeeded"}, 1
        if job.name == "doomed":
            states, attempts = {"dead"}, 2
        elif job.name == "flaky":
            attempts = 3
        elif job.name == "serial" and job.item == 1:
            attempts = 2
        elif job.name == "book" and job.item in (3, 4):  # overtaken by a timeout, or rejected
            states |= {"dead", "cancelled"}
        elif job.name == "Trip" and not job.event_id and job.state == "cancelled":
            continue  # a timeout that was not needed
        if job.state not in states or (job.name not in TRANSACTIONAL and job.attempts != attempts):
            yield f"{job.name} (job {job.id}) is {job.state} after {job.attempts} attempts"


def keys_keep_order(run):
    tasks = run.spans("serial", lambda job: job.item % 4)
    deliveries = run.spans("follow", lambda job: job.item)
    for spans in (*tasks.values(), *deliveries.values()):
        for (_, end, first), (start, _, second) in pairwise(spans):
            if start < end:
                yield f"jobs {first.id} and {second.id} held one key at once"
    for spans in deliveries.values():
        for (*_, first), (*_, second) in pairwise(spans):
            if run.events[second.event_id].position < run.events[first.event_id].position:
                yield f"job {second.id} ran after job {first.id}, whose event came later"
    for spans in tasks.values():
        # Only a producer's own parcels have an order, and one that it gave up on may commit late.
        newest, latest_item = defaultdict(int), defaultdict(int)
        for *_, job in spans:
            parcel = run.parcels[job.parcel]
            overtaken = parcel.fate == "acknowledged" and parcel.id < newest[parcel.producer]
            if overtaken or job.item < latest_item[parcel.id]:
                yield f"job {job.id} ran after one that was enqueued later"
            newest[parcel.producer] = max(newest[parcel.producer], parcel.id)
            latest_item[parcel.id] = job.item


def limits_hold(run):
    for tenant, peak in run.peaks().items():
        if peak > LIMIT:
            yield f"tenant {tenant} ran {peak} jobs at once"


def nothing_stuck(run):
    for what, rows in _LEFT.items():
        if count := run.count(rows):
            yield f"{count} {what}"


RULES = {
    "promise 1": exists_if_committed,
    "promise 2": nothing_lost,
    "promise 3": effects_happen_once,
    "promise 4": failures_stay_apart,
    "order": keys_keep_order,
    "limits": limits_hold,
    "stuck": nothing_stuck,
}
