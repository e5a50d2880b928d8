"""Storing commands as jobs."""

from collections.abc import Sequence
from functools import lru_cache

import msgspec

from ensue.jobs.core import Core
from ensue.jobs.enqueue import Template
from ensue.jobs.intake import parts
from ensue.storage.transaction import Transaction


class Route(msgspec.Struct, frozen=True, array_like=True):
    name: str
    queue: str = "default"
    priority: int = 0
    group: str | None = None


class Sending(msgspec.Struct, frozen=True, omit_defaults=True):
    """A job that is ready to be stored, now or much later, by a process that may not know it."""

    route: Route
    label: str
    payload: str
    context: str | None = None
    parent_id: int | None = None
    tenant: str = ""
    serial_key: str | None = None
    saga_key: str | None = None
    delay: float = 0


def store(tx: Transaction, core: Core, sendings: Sequence[Sending]) -> list[int]:
    """Alike ones share a statement, as far as that keeps the order within each serial key."""
    groups: dict[tuple[int, Route, float, bool, bool], list[int]] = {}
    latest: dict[str | None, tuple[int, Route]] = {}
    for index, each in enumerate(sendings):
        turn, route = latest.get(each.serial_key, (0, each.route))
        turn += route != each.route
        if each.serial_key:
            latest[each.serial_key] = turn, each.route
        group = turn, each.route, each.delay, bool(each.tenant), bool(each.serial_key)
        groups.setdefault(group, []).append(index)
    ids: dict[int, int] = {}
    for group in sorted(groups, key=lambda group: group[0]):
        _, route, delay, keyed, serial = group
        names = ["context", "parent_id", "saga_key"] + ["tenant"] * keyed + ["serial_key"] * serial
        payloads = [sendings[index].payload for index in groups[group]]
        for part in parts(payloads):
            indexes = groups[group][part]
            columns = {name: [getattr(sendings[i], name) for i in indexes] for name in names}
            stored = _template(route, delay, keyed).store(tx, core, payloads[part], **columns)
            ids.update(zip(indexes, stored, strict=True))
    return [ids[index] for index in range(len(sendings))]


@lru_cache(maxsize=1024)
def _template(route: Route, delay: float, keyed: bool) -> Template:
    name, queue, priority, group = msgspec.structs.astuple(route)
    return Template(
        name, {"queue": queue, "priority": priority, "group": group, "delay": delay}, keyed=keyed
    )
