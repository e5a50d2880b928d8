"""The parts of one app, put together."""

from ensue.events import router, subscriptions
from ensue.events.publish import Publisher
from ensue.events.subscriber import Subscriber
from ensue.inline.bus import Bus
from ensue.jobs import admission, transitions
from ensue.jobs.core import Core
from ensue.messages import attributes_of
from ensue.retention import Cleaner, Retention
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction


class Wiring:
    def __init__(self, database: Database, max_payload: int, retention: Retention) -> None:
        self.core = Core(database, max_payload)
        self.bus = Bus()
        self.publisher = self.core.outbox = Publisher(self.core, self.bus)
        self.subscribers: list[Subscriber] = []
        self.cleaner = Cleaner(self.core, retention)
        self.core.chores += [
            transitions.PROMOTE,
            *router.chores(self.core),
            admission.chore(self.core),
            self.cleaner.chore,
        ]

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
