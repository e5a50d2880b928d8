"""The app under test. It finds its database in $ENSUE_DATABASE_URL."""

from typing import Self, TypedDict

import ensue
from ensue import applies, decides, handles, starts

app = ensue.App()


class Line(TypedDict):
    sku: str
    count: int
    note: str


class Order(ensue.Event):
    key: str
    lines: list[Line]


class Viewed(Order): ...


class Placed(Order): ...


class Filled(Order): ...


class Requested(Order): ...


class Spoiled(Order): ...


class Garbled(Order): ...


class Expired(ensue.Event):
    key: str


class Request(ensue.Command):
    key: str
    lines: list[Line]


class Charge(Request): ...


class Fill(Request): ...


class Refund(Request): ...


@app.task(group="backlog")
def wait(lines: list[Line]) -> None:
    """No worker is asked to take it."""


@app.task
def work(lines: list[Line]) -> int:
    ensue.current_job().log("Working")
    ensue.current_job().progress(1, 1)
    return len(lines)


@app.task
def fail(lines: list[Line]) -> None:
    raise ensue.Permanent("Out of stock")


@app.task
def report(batch: ensue.Batch) -> None: ...


@app.subscriber
def confirm(event: Placed) -> Charge:
    return Charge(key=event.key, lines=event.lines)


@app.command
def charge(command: Charge) -> Viewed:
    return Viewed(key=command.key, lines=command.lines)


@app.command
def refund(command: Refund) -> None:
    raise ensue.Permanent("The bank refused")


@app.aggregate(key="key")
class Basket(ensue.Aggregate):
    lines: tuple[Line, ...] = ()

    @decides
    def fill(self, command: Fill) -> Filled:
        return Filled(key=command.key, lines=command.lines)

    @applies
    def filled(self, event: Filled) -> Self:
        return self.replace(lines=tuple(event.lines))


@app.saga(key="key")
class Delivery(ensue.Saga):
    lines: tuple[Line, ...] = ()

    @starts
    def requested(self, event: Requested) -> None:
        self.lines = tuple(event.lines)
        self.on_abort(Refund(key=event.key, lines=event.lines))
        self.timeout(Expired(key=event.key), after=86_400)

    @handles
    def spoiled(self, event: Spoiled) -> None:
        raise ensue.Permanent("Spoiled")

    @handles
    def expired(self, event: Expired) -> None:
        self.abort("Too late")


@app.projection
class Sales(ensue.Projection):
    """It writes nothing, so that only Ensue's part is timed."""

    @handles
    def placed(self, event: Placed, tx) -> None: ...

    def reset(self, tx) -> None: ...


@app.projection
class Fragile(ensue.Projection):
    @handles
    def garbled(self, event: Garbled, tx) -> None:
        raise ensue.Permanent("Garbled")


app.hooks.add_action("restock", lambda lines: None)
