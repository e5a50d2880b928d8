"""The parts of one app, put together."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

from ensue.actions.handlers import WithActions
from ensue.commands.aggregate import Registered
from ensue.commands.deciding import Decider
from ensue.commands.dispatch import Dispatcher
from ensue.commands.execute import Executor
from ensue.commands.handler import CommandHandler, CommandOptions
from ensue.commands.namespace import Aggregates
from ensue.events import router, subscriptions
from ensue.events.publish import Publisher
from ensue.events.runaways import check_depth
from ensue.events.subscriber import Subscriber, SubscriberOptions
from ensue.inline.bus import Bus
from ensue.jobs import admission, transitions
from ensue.jobs.controls import By
from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions, StepOptions
from ensue.messages import Command, attributes_of
from ensue.projections import upkeep as projections
from ensue.projections.projection import Projection, Projector
from ensue.retention import Cleaner, Retention
from ensue.sagas.recording import Recorder
from ensue.sagas.saga import Saga
from ensue.sagas.steps import SagaHandler
from ensue.sagas.watch import watch
from ensue.schedules import firing
from ensue.schedules.declared import Declared
from ensue.schedules.plans import Plan
from ensue.signatures import accepted_types, handler_name
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction


class Wiring:
    def __init__(
        self, database: Database, max_payload: int, retention: Retention, max_depth: int
    ) -> None:
        self.core = Core(database, max_payload)
        self.core.handlers = WithActions(self.core.hooks)
        self.bus = Bus()
        self.publisher = Publisher(self.core, self.bus)
        self.dispatcher = self.core.outbox = Dispatcher(self.core, self.publisher)
        self.executor = Executor(self.core, self.publisher, self.dispatcher)
        self.aggregates = Aggregates(database)
        self._recorder = Recorder(self.core)
        self.core.watchers.append(partial(watch, self.core))
        self.modules: list[object] = []
        """Those that have been included."""
        self.subscribers: list[Subscriber] = []
        self.cleaner = Cleaner(self.core, retention)
        self.cleaner.readers.append(projections.OLDEST_UNREAD)
        self.projectors: list[Projector] = []
        self._check_depth = partial(check_depth, database, max_depth)
        self.core.chores += [
            transitions.PROMOTE,
            *router.chores(self.core),
            admission.chore(self.core),
            *firing.chores(self.core),
            projections.chore(self.core),
            self.cleaner.chore,
        ]
        self.declared = Declared(self.core)

    def add_task(self, handler: Handler, schedule: Plan | None) -> None:
        self.core.register(handler)
        if schedule:
            self.declared.add(schedule)

    def subscribe(self, subscriber: Subscriber) -> None:
        self.core.register(subscriber)
        subscriber.familiar = lambda: self.publisher.classes
        subscriber.check_depth = self._check_depth
        self.subscribers.append(subscriber)
        self.core.database.declare(self._declare_subscriptions)

    def add_command_handler(
        self, fn: Callable[..., Any], prefix: str, options: CommandOptions
    ) -> None:
        def handlers() -> Iterator[CommandHandler]:
            name = options.get("name") or prefix + handler_name(fn)
            types = accepted_types(fn, Command, options.get("on"))
            for cls in types:
                handler = CommandHandler(fn, cls, options | {"name": _name_for(name, cls, types)})
                handler.controls.share_line("", name)
                yield handler

        self.dispatcher.register(handlers)

    def add_aggregate(self, aggregate: Registered, options: StepOptions) -> None:
        def handlers() -> Iterator[CommandHandler]:
            for cls, method in aggregate.deciders.by_type.items():
                name = _name_for(f"{aggregate.name}.{method.fn.__name__}", cls, method.types)
                named = cast("HandlerOptions", {**options, "name": name})
                yield Decider(aggregate, method, cls, named, self.core.database, self.publisher)

        self.aggregates.add(aggregate)
        self.dispatcher.register(handlers)

    def add_saga(self, cls: type[Saga], prefix: str, key: By, options: StepOptions) -> None:
        parts = self.core, self.dispatcher, self._recorder
        self.subscribe(SagaHandler(cls, prefix, key, cast("SubscriberOptions", options), *parts))

    def add_projection(self, projection: Projection, options: HandlerOptions) -> None:
        database = self.core.database
        projector = Projector(projection, options, database, lambda: self.publisher.classes)
        self.core.register(projector)
        self.projectors.append(projector)
        database.declare(self._declare_projections)

    def _declare_projections(self, tx: Transaction) -> None:
        for projector in self.projectors:
            for cls in projector.methods.by_type:
                self.publisher.introduce(cls)
        projections.declare(tx, self.projectors)

    def _declare_subscriptions(self, tx: Transaction) -> None:
        for subscriber in self.subscribers:
            for cls in subscriber.types:
                self.publisher.introduce(cls)
                subscriber.check_key_fields(attributes_of(cls), cls.__name__)
        subscriptions.declare(tx, self.subscribers)


def _name_for(name: str, cls: type[Command], among: Sequence[type]) -> str:
    """A function that takes several commands is a handler for each."""
    return name if len(among) == 1 else f"{name}.{cls.__ensue__.name}"
