"""Projections' checkpoints, and making a job for each that is behind."""

from collections.abc import Collection
from functools import partial

from ensue.jobs.core import Chore, Core
from ensue.jobs.enqueue import Template
from ensue.projections.projection import HEAD, Projector
from ensue.storage.transaction import Transaction

OLDEST_UNREAD = "SELECT MIN(position) FROM ensue_projections"

# A failing or dead job is still in the live table, so its projection gets no other.
_BEHIND = f"""FROM ensue_projections AS p WHERE p.position < ({HEAD})
    AND (SELECT j.id FROM ensue_jobs AS j WHERE j.id = p.job_id) IS NULL"""


def declare(tx: Transaction, projectors: Collection[Projector]) -> None:
    def changed() -> list[tuple[Projector, bool]]:
        sql = "SELECT name, queue, priority FROM ensue_projections"
        known = {name: (queue, priority) for name, queue, priority in tx.rows(sql)}
        return [
            (p, p.name in known) for p in projectors if known.get(p.name) != (p.queue, p.priority)
        ]

    if changed():
        tx.lock("projections")
        for each, exists in changed():
            sql = _AMEND if exists else _ADD
            tx.execute(sql, name=each.name, queue=each.queue, priority=each.priority)


_ADD = """INSERT INTO ensue_projections (name, queue, priority, updated_at)
    VALUES (:name, :queue, :priority, {now})"""
_AMEND = "UPDATE ensue_projections SET queue = :queue, priority = :priority WHERE name = :name"


def chore(core: Core) -> Chore:
    return Chore("project", f"SELECT 0 {_BEHIND} LIMIT 1", partial(_prompt, core=core))


def _prompt(tx: Transaction, core: Core) -> int:
    tx.lock("projections")
    made = 0
    for name, queue, priority in tx.rows(f"SELECT name, queue, priority {_BEHIND}"):
        # A rebuild may be holding the row, and is then doing the work itself.
        if tx.rows("SELECT 1 FROM ensue_projections WHERE name = :name {skip_locked}", name=name):
            template = Template(name, {"queue": queue, "priority": priority})
            sql = "UPDATE ensue_projections SET job_id = :id WHERE name = :name"
            made += tx.execute(sql, id=template.store(tx, core, ["{}"])[0], name=name)
    return made
