"""The parts of one app, put together."""

from ensue.actions.handlers import WithActions
from ensue.events import router, subscriptions
from ensue.events.publish import Publisher
from ensue.events.subscriber import Subscriber
from ensue.inline.bus import Bus
from ensue.jobs import admission, transitions
from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.messages import attributes_of
from ensue.retention import Cleaner, Retention
from ensue.schedules import firing
from ensue.schedules.declared import Declared
from ensue.schedules.plans import Plan
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction


class Wiring:
    def __init__(self, database: Database, max_payload: int, retention: Retention) -> None:
        self.core = Core(database, max_payload)
        self.core.handlers = WithActions(self.core.hooks)
        self.bus = Bus()
        self.publisher = self.core.outbox = Publisher(self.core, self.bus)
        self.subscribers: list[Subscriber] = []
        self.cleaner = Cleaner(self.core, retention)
        self.core.chores += [
            transitions.PROMOTE,
            *router.chores(self.core),
            admission.chore(self.core),
            *firing.chores(self.core),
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
        self.subscribers.append(subscriber)
        self.core.database.declare(self._declare_subscriptions)

    def _declare_subscriptions(self, tx: Transaction) -> None:
        for subscriber in self.subscribers:
            for cls in subscriber.types:
                self.publisher.introduce(cls)
                subscriber.check_key_fields(attributes_of(cls), cls.__name__)
        subscriptions.declare(tx, self.subscribers)
