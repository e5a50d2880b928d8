"""The same account in eventsourcing. Its commits are durable, and SQLite is in WAL mode."""

from typing import ClassVar

from eventsourcing.application import Application
from eventsourcing.domain import Aggregate, event
from sqlalchemy import make_url


class Account(Aggregate):
    def __init__(self):
        self.balance = 0

    @event("Deposited")
    def deposit(self, amount, note):
        self.balance += amount


class Eventsourcing:
    label = "eventsourcing"
    outside = True
    settings: ClassVar = {}

    def __init__(self, url):
        self.app = Application(env=connection_settings(make_url(url)) | self.settings)

    def open(self, name):
        account = Account()
        self.app.save(account)
        return account.id

    def deposit(self, account, note, times=1):
        loaded = self.app.repository.get(account)
        for _ in range(times):
            loaded.deposit(1, note)
        self.app.save(loaded)

    def balance(self, account):
        return self.app.repository.get(account).balance

    def replay(self, account, count):
        return self.app.repository.get(account, version=count + 1).balance


class CachedEventsourcing(Eventsourcing):
    """Its quickest setting that still sees what other processes write, as Ensue does."""

    label = "eventsourcing, cached"
    settings: ClassVar = {"AGGREGATE_CACHE_MAXSIZE": "1000", "DEEPCOPY_FROM_AGGREGATE_CACHE": "n"}


class SoleEventsourcing(Eventsourcing):
    """It never reads, so it is right only while no other process writes."""

    label = "eventsourcing, as the only writer"
    settings: ClassVar = CachedEventsourcing.settings | {"AGGREGATE_CACHE_FASTFORWARD": "n"}


def connection_settings(url):
    if url.get_backend_name() == "sqlite":
        return {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": url.database}
    return {
        "PERSISTENCE_MODULE": "eventsourcing.postgres",
        "POSTGRES_DBNAME": url.database,
        "POSTGRES_HOST": url.host,
        "POSTGRES_PORT": str(url.port or 5432),
        "POSTGRES_USER": url.username,
        "POSTGRES_PASSWORD": url.password or "unused",
    }
