"""Dead letters, grouped by what killed them."""

from dataclasses import dataclass

from starlette.responses import Response

from ensue.jobs.lanes import keys_in
from ensue.storage.transaction import Transaction
from ensue.web import summaries
from ensue.web.error_groups import error_group, gist
from ensue.web.visit import Visit

_MOST_READ, _MOST_GROUPS = 5000, 100
_ERRORS = """SELECT name, error, COUNT(*), MIN(finished_at), MAX(finished_at), MAX(id) FROM (
        SELECT id, name, substr(error, 1, 300) AS error, finished_at FROM ensue_jobs {claim_index}
        WHERE state = 'dead' %s LIMIT :most
    ) AS letters GROUP BY name, error"""


@dataclass
class Group:
    name: str
    key: str
    first: int
    last: int = 0
    jobs: int = 0
    example: int = 0
    pattern: str = ""


def groups(visit: Visit) -> Response:
    visit.expect()
    total = visit.census.size("dead")
    found = visit.read(lambda tx: _group(tx, sample=total.number > _MOST_READ))
    shown = sorted(found, key=lambda group: (-group.jobs, -group.last))[:_MOST_GROUPS]
    examples = visit.read(lambda tx: summaries.jobs(tx, [group.example for group in shown]))
    pairs = [(group, examples[group.example]) for group in shown if group.example in examples]
    for group, example in pairs:
        group.pattern = gist(example.error)  # masked first, or a secret is cut up and missed
    return visit.render(
        "dead",
        groups=pairs,
        total=total,
        read=sum(group.jobs for group in found),
        sampled=total.number > _MOST_READ,
        unshown=len(found) - len(shown),
    )


def _group(tx: Transaction, sample: bool) -> list[Group]:
    if sample:  # a share of each handler's, so that one flood hides no other
        lanes = keys_in(tx, "dead")[:_MOST_GROUPS]
        sql, share = _ERRORS % "AND lane = :lane", _MOST_READ // max(len(lanes), 1)
        rows = [row for lane in lanes for row in tx.rows(sql, lane=lane, most=share)]
    else:
        rows = list(tx.rows(_ERRORS % "", most=_MOST_READ))
    found: dict[tuple[str, str], Group] = {}
    for name, error, jobs, first, last, newest in rows:
        place = name, error_group(gist(error or ""))
        group = found.setdefault(place, Group(*place, first))
        group.jobs += jobs
        group.first, group.last = min(group.first, first), max(group.last, last)
        group.example = max(group.example, newest)
    return list(found.values())
