"""Aggregates: commands from one caller, replay, loading a long stream, and sent commands."""

from functools import wraps
from statistics import median
from time import perf_counter

from benchmarks.contenders.aggregates import Accounts
from benchmarks.contenders.eventsourcing import (
    CachedEventsourcing,
    Eventsourcing,
    SoleEventsourcing,
)
from benchmarks.methods import RATE, in_fresh_process
from benchmarks.report import AtLeast, AtMost, Measurement, Row, figure
from benchmarks.roles import PAYLOAD

BACKENDS = ("sqlite", "postgresql")


class Short(Accounts):
    label, events = "1,000 events", 1000


class Long(Accounts):
    label, events = "100,000 events", 100_000


class Hot(Accounts):
    label, accounts, commands = "one aggregate", 1, 500


class Spread(Accounts):
    label, accounts, commands = "1,000 aggregates", 1000, 3000


def _apart(method):
    """Runs it in a process of its own."""

    @wraps(method)
    def measure(contender, url, scale):
        return in_fresh_process(_run, method.__name__, contender, url, scale)

    return measure


def _run(name, contender, url, scale):
    return globals()[name].__wrapped__(contender, url, scale)


def _require(found, wanted):
    if found != wanted:
        raise RuntimeError(f"The balance is {found}, not {wanted}")


def _filled(system, count):
    account = system.open("long")
    system.deposit(account, PAYLOAD, times=count)
    return account


@figure(RATE)
@_apart
def commands(contender, url, scale):
    """Load, decide, append and commit, in turn on 100 aggregates."""
    system, rounds = contender(url), max(int(64 * scale), 1)
    accounts = [system.open(str(number)) for number in range(100)]
    for account in accounts:
        system.deposit(account, PAYLOAD)
    began = perf_counter()
    for account in accounts * rounds:
        system.deposit(account, PAYLOAD)
    seconds = perf_counter() - began
    _require(sum(map(system.balance, accounts)), len(accounts) * (rounds + 1))
    return len(accounts) * rounds / seconds


@figure(RATE)
@_apart
def replay(contender, url, scale):
    """Events of one aggregate, with no snapshot."""
    system, count = contender(url), int(20_000 * scale)
    account, times = _filled(system, count + 1), []
    for _ in range(3):
        began = perf_counter()
        _require(system.replay(account, count), count)
        times.append(perf_counter() - began)
    return count / median(times)


@figure("{:.3f} ms")
@_apart
def load(contender, url, scale):
    """With 16 events after the snapshot, as on average."""
    system, count = contender(url), int(contender.events * scale)
    account, times = _filled(system, count - 16), []
    system.deposit(account, PAYLOAD, times=16)
    for _ in range(300):
        began = perf_counter()
        _require(system.balance(account), count)
        times.append(perf_counter() - began)
    return median(times) * 1000


@figure(RATE)
@_apart
def sent_commands(contender, url, scale):
    """One worker empties a backlog."""
    system, count = contender(url), int(contender.commands * scale)
    accounts = [str(number % contender.accounts) for number in range(count)]
    with system.app.transaction():
        for account in accounts:
            system.send(account, PAYLOAD)
    began = perf_counter()
    system.app.drain()
    seconds = perf_counter() - began
    _require(sum(map(system.balance, set(accounts))), count)
    return count / seconds


ROWS = [
    Row(Measurement(method, ours, backend), peer and Measurement(method, peer, backend), target)
    for method, ours, peer, target in [
        (commands, Accounts, CachedEventsourcing, AtLeast(2)),
        (commands, Accounts, SoleEventsourcing, None),
        (commands, Accounts, Eventsourcing, None),
        (replay, Accounts, Eventsourcing, AtLeast(4)),
        (load, Long, Short, AtMost(2)),
        (sent_commands, Hot, None, None),
        (sent_commands, Spread, None, None),
    ]
    for backend in BACKENDS
]
