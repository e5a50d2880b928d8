"""What each kind of broker must supply, and which kind a URL means.

FastStream connects. Reading goes through the client that it hands back, since its subscribers log
an outage and carry on, where we must report it and hold a batch until it commits.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple
from urllib.parse import parse_qs, quote, unquote, urlsplit

from ensue.errors import ConfigurationError
from ensue.extras import extra

BATCH = 200
WAIT = 0.1
"""Seconds for which a fetch waits for a first message."""
TIMEOUT = 5.0
CONTENT_TYPE = "application/cloudevents+json"

_KINDS = {  # the extra, which is also the module here, and its client
    "amqp": ("rabbitmq", "aio_pika"),
    "amqps": ("rabbitmq", "aio_pika"),
    "nats": ("nats", "nats"),
    "redis": ("redis", "redis"),
    "rediss": ("redis", "redis"),
    "kafka": ("kafka", "aiokafka"),
}
_FORMS = "Write amqp://user:password@host:port, nats://…, redis://… or kafka://host:port."


class Address:
    """No error repeats the URL: it may hold a password."""

    def __init__(self, url: str) -> None:
        try:
            self.parts = urlsplit(url.strip())
            readable = self.parts.hostname and self.parts.port != 0
        except (ValueError, AttributeError):
            readable = False
        if not readable or self.parts.scheme not in _KINDS or "@" in "".join(self.parts[2:]):
            raise ConfigurationError(
                f"The broker's URL cannot be read. {_FORMS} Percent-encode its password."
            )
        self.url = self.parts.geturl()
        self.host = self.parts.netloc.rpartition("@")[2]
        self.kind, client = _KINDS[self.parts.scheme]
        if self.kind == "kafka" and "@" in self.parts.netloc:
            raise ConfigurationError('Give Kafka its credentials as options={"security": …}.')
        with extra(self.kind):  # found and not imported, so that only a worker pays for them
            for package in ("faststream", client):
                if find_spec(package) is None:
                    raise ModuleNotFoundError(name=package)

    @property
    def line(self) -> "type[Line]":
        line: type[Line] = import_module(f"{__package__}.{self.kind}").LINE
        return line

    def censor(self, text: str) -> str:
        given = self.parts.password or self.parts.username or ""  # alone, a name may be a token
        for secret in (given, *parse_qs(self.parts.query).get("password", ())):
            for form in filter(None, (secret, unquote(secret), quote(unquote(secret), safe=""))):
                text = text.replace(form, "***")
        return text


class Settings(NamedTuple):
    address: Address
    group: str
    exchange: str | None
    reclaim_after: float
    options: Mapping[str, Any]


class Refused(Exception):
    """This message cannot be sent, though others can."""


class Line(ABC):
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
