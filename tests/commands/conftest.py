from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from ensue.testing import isolated

SHOP = """
    from __future__ import annotations

    from decimal import Decimal
    from typing import Self

    from ensue import Aggregate, AlreadyDone, App, Command, Event, Rejected, applies, decides

    app = App()
    meanwhile = []  # each is called once, in the middle of a decision

    @app.aggregate(key="sku")
    class Stock(Aggregate):
        left: int = 0

        @decides
        def add(self, command: Add) -> list[Added]:
            if command.units < 0:
                raise AlreadyDone
            return [Added(sku=command.sku)] * command.units

        @decides
        def take(self, command: Take) -> Taken:
            if meanwhile:
                meanwhile.pop()()
            if not self.left:
                raise Rejected("Sold out")
            return Taken(sku=command.sku, left=self.left - 1)

        @applies
        def added(self, event: Added) -> Self:
            return self.replace(left=self.left + 1)

        @applies
        def taken(self, event: Taken) -> Self:
            return self.replace(left=self.left - 1)

    class Add(Command):
        sku: str = "a"
        units: int = 1
        price: Decimal = Decimal(0)

    class Take(Command):
        sku: str = "a"

    class Added(Event):
        sku: str

    class Taken(Event):
        sku: str
        left: int

    def left(sku="a", **options):
        return app.load(Stock, sku, **options).left
"""


@pytest.fixture
def shop(project):
    """Its classes come after the aggregate that names them."""
    return project.write(SHOP)


@pytest.fixture
def t(app, url):
    with isolated(app, url) as t:
        yield t


@pytest.fixture
def together():
    """Calls a function from several threads at once, and returns their results."""

    def run(fn, count=4):
        barrier = Barrier(count)

        def call(_):
            barrier.wait(30)
            return fn()

        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(call, range(count)))

    return run


@pytest.fixture
def elsewhere(together):
    """Calls a function outside this thread's transaction and decision."""
    return lambda fn: together(fn, 1)[0]
