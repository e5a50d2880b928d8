"""What each kind of broker must supply.

FastStream connects. Reading goes through the client that it hands back, since its subscribers log
an outage and carry on, where we must report it and hold a batch until it commits.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, NamedTuple

from ensue.integrations.brokers.address import Address

BATCH = 200
WAIT = 0.1
"""Seconds for which a fetch waits for a first message."""
TIMEOUT = 5.0
CONTENT_TYPE = "application/cloudevents+json"

_ADAPTERS = {"rabbitmq": "RabbitMQ", "nats": "NATS", "redis": "Redis", "kafka": "Kafka"}


class Settings(NamedTuple):
    address: Address
    group: str
    exchange: str | None
    reclaim_after: float
    options: Mapping[str, Any]


class Refused(Exception):
    """This message cannot be sent, though others can."""


class Adapter(ABC):
    """One connection, to one queue, subject, stream or topic. It is replaced if it fails."""

    refusals: tuple[type[Exception], ...] = (Refused,)
    """Errors of `send` that are about one message, after which the connection is still good."""

    def __init__(self, settings: Settings, channel: str) -> None:
        self.settings, self.channel = settings, channel
        self.broker = self.build({"logger": None, **settings.options})

    @abstractmethod
    def build(self, options: dict[str, Any]) -> Any:
        """FastStream's broker."""

    @abstractmethod
    async def open(self, *, taking: bool) -> None:
        """Connects, and makes what is missing. What exists is used as it is."""

    @abstractmethod
    async def check(self) -> None:
        """Raises unless the broker answers."""

    @abstractmethod
    async def send(self, body: bytes, message_id: str, key: str | None) -> None:
        """Returns once the broker has said that it has the message."""

    @abstractmethod
    async def fetch(self) -> list[bytes]: ...

    @abstractmethod
    async def acknowledge(self) -> None:
        """All that the last fetch gave."""

    @abstractmethod
    async def backlog(self) -> int:
        """How many messages the group has yet to acknowledge. Too many is better than too few."""

    async def close(self) -> None:
        await self.broker.stop()


def adapter_for(address: Address) -> type[Adapter]:
    """Imports that broker's client, which is slow."""
    adapter: type[Adapter] = resolve_name(f"{__package__}.{address.kind}:{_ADAPTERS[address.kind]}")
    return adapter
