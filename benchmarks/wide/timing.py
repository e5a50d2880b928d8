"""Timing the operations on one database, with one size of payload."""

import logging
import os
from contextlib import ExitStack
from statistics import median
from time import perf_counter

from .interfaces import INTERFACES, offers
from .operations import OPERATIONS
from .seeding import seed

FEWEST, MOST, PATIENCE = 3, 15, 0.04
"""A call is repeated until it and its preparations have taken that many seconds."""
SLOW = 0.15
"""A call that takes this long, as nearly every command does, is timed once."""


def measure(url, size, match, interfaces):
    """Milliseconds by operation and interface. It needs a process of its own, as the app does."""
    os.environ["ENSUE_DATABASE_URL"] = url
    os.environ.pop("ENSUE_DASHBOARD_TOKEN", None)
    logging.disable(logging.ERROR)  # Jobs die on purpose.
    seeded, figures = seed(size), {}
    with ExitStack() as stack:
        timers = {name: stack.enter_context(INTERFACES[name]()) for name in interfaces}
        for operation, interface in cells(match, interfaces):
            try:
                samples = _samples(timers[interface], operation, seeded)
                figures[operation.name, interface] = median(samples) * 1000
            except Exception as error:
                error.add_note(f"(while timing {operation.name!r} through {interface})")
                raise
    return figures


def cells(match, interfaces):
    chosen = [each for each in OPERATIONS if match in each.name]
    return [(each, name) for each in chosen for name in interfaces if offers(name, each)]


def _samples(time, operation, seeded):
    deadline = perf_counter() + PATIENCE
    for count in range(MOST):
        if count >= FEWEST and perf_counter() > deadline:
            return
        prepared = operation.given and operation.given(seeded["lines"])
        yield (seconds := time(operation, seeded | (prepared or {})))
        if seconds > SLOW:
            return
