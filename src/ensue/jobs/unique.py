"""Storing jobs with unique keys in a transaction of our own, where a duplicate is told at once."""

from collections.abc import Mapping, Sequence
from typing import Any

from ensue.jobs.admission import HOLDERS
from ensue.jobs.core import Core
from ensue.jobs.enqueue import Template
from ensue.storage.transaction import Transaction

Columns = Mapping[str, Sequence[Any]]
Holder = tuple[int, bool]
"""The job that has a key, and whether it had it already."""


def store(
    tx: Transaction, core: Core, template: Template, payloads: Sequence[str], columns: Columns
) -> list[Holder]:
    columns = {**columns, "held_key": columns["unique_key"]}
    if len(payloads) > 1 and not tx.is_rerun:
        return _store_together(tx, core, template, payloads, columns)
    # A key that is taken meanwhile fails a whole statement, and might each time.
    return [
        _store_alone(tx, core, template, payload, _rows(columns, [row]))
        for row, payload in enumerate(payloads)
    ]


def _store_alone(
    tx: Transaction, core: Core, template: Template, payload: str, columns: Columns
) -> Holder:
    while not (ids := template.store(tx, core, [payload], True, **columns)):
        for _, holder in tx.select(HOLDERS, columns["held_key"]):  # or it has just finished
            return holder, True
    return ids[0], False


def _store_together(
    tx: Transaction, core: Core, template: Template, payloads: Sequence[str], columns: Columns
) -> list[Holder]:
    if tx.dialect.one_writer:
        tx.lock("keys")  # or it would read the holders before it had begun
    keys = columns["held_key"]
    holders = dict(map(tuple, tx.select(HOLDERS, list(set(keys)))))
    firsts: dict[str, int] = {}
    for row, key in enumerate(keys):
        if key not in holders:
            firsts.setdefault(key, row)
    rows = list(firsts.values())
    ids = template.store(tx, core, [payloads[row] for row in rows], **_rows(columns, rows))
    holders.update(zip(firsts, ids, strict=True))
    return [(holders[key], firsts.get(key) != row) for row, key in enumerate(keys)]


def _rows(columns: Columns, rows: Sequence[int]) -> Columns:
    return {name: [column[row] for row in rows] for name, column in columns.items()}
