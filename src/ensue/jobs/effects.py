"""Writes that commit together with a job's success."""

from collections.abc import Callable, Sequence
from typing import Any

from ensue.storage.transaction import Transaction

Effect = tuple[Callable[[Transaction, list[Any]], object], Any]
"""A function that stores a batch of items, and one item for it."""


def apply_all(tx: Transaction, effects: Sequence[Effect]) -> None:
    batches: dict[Callable[[Transaction, list[Any]], object], list[Any]] = {}
    for store, item in effects:
        batches.setdefault(store, []).append(item)
    for store, items in batches.items():
        store(tx, items)
