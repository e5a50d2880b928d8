"""A message broker, as a module of an app."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import msgspec

from ensue.errors import ConfigurationError
from ensue.events.subscriber import SubscriberOptions
from ensue.integrations.brokers.adapter import Settings
from ensue.integrations.brokers.address import Address
from ensue.integrations.brokers.cloudevents import LONGEST_ATTRIBUTE, Author, origin_of
from ensue.integrations.brokers.intake import Intake, Reader, Unreadable
from ensue.integrations.brokers.link import Link
from ensue.jobs.context import current_job
from ensue.jobs.options import check_label
from ensue.jobs.retry import Retry
from ensue.messages import Event, check_name
from ensue.module import Module
from ensue.times import Duration, seconds
from ensue.wiring import Wiring
from ensue.worker.errands import add_errand

_FOR_THREE_DAYS = Retry(times=920, delay=1, max_delay=300)


class Broker(Module):
    """`source` names this service in what it sends, and is by default its consumer `group`.

    `exchange` has RabbitMQ route what is relayed. On NATS and Redis, what a dead worker held is
    given to another after `reclaim_after`. `options` go to FastStream's broker.
    """

    def __init__(
        self,
        url: str,
        *,
        source: str,
        name: str = "broker",
        group: str | None = None,
        exchange: str | None = None,
        reclaim_after: Duration = 30,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(check_name(name, "A broker's name"))
        address = Address(url)
        if " " in check_label(source, "source", LONGEST_ATTRIBUTE):
            raise ConfigurationError(f'source is a URI reference like "/shop", not {source!r}.')
        if exchange is not None and address.kind != "rabbitmq":
            raise ConfigurationError("Only RabbitMQ has exchanges. Remove exchange=.")
        self._settings = Settings(
            address,
            source if group is None else check_label(group, "group"),
            None if exchange is None else check_label(exchange, "exchange"),
            seconds(reclaim_after, "reclaim_after", positive=True),
            dict(options or {}),
        )
        self._author = author = Author(source)
        self._intake = Intake(name, author)
        self._outlets: dict[str, Link] = {}
        self._add(lambda wiring: wiring.core.database.declare(author.declare))

    def relay(self, *events: type[Event], to: str, **options: Unpack[SubscriberOptions]) -> None:
        """Sends these events, and their subclasses, by a subscriber named after the first."""
        _check(events, to, "relay(PaymentConfirmed, to='payments')")
        if self._settings.address.kind == "nats" and {"*", ">"} & {*to.split(".")}:
            raise ConfigurationError(f"to= is one subject, so it cannot be {to!r}.")
        errand = self._errand(f"relay to {to}")
        link = self._outlets.get(to) or Link(self._settings, to, taking=False)

        def relay(event: Event) -> None:
            run = current_job()._run
            origin = origin_of(run.loaded)
            if (origin.get("broker"), origin.get("channel")) == (self.name, to):
                return  # never back to where it came from
            # A test must not tell real services of things that never happened.
            if not (isinstance(event, Unreadable) or self._wired.core.database.is_throwaway):
                message = self._author.write(run.loaded)
                key = f"{message.source} {message.id}" if origin else message.id
                link.send(msgspec.json.encode(message), key, run.serial_key)

        name = f"{self._prefix}{events[0].__ensue__.name}-to-{to}"
        defaults: SubscriberOptions = {"name": name, "retry": _FOR_THREE_DAYS, "on": events}
        self.subscriber(relay, **defaults | options)
        if to not in self._outlets:
            self._outlets[to] = link
            self._add(partial(_watch, errand, link))

    def take(self, channel: str, /, *events: type[Event]) -> None:
        """Has every worker store what comes on a queue, subject, stream or topic."""
        _check(events, channel, "take('orders', OrderPlaced)")
        errand, channels = self._errand(f"take from {channel}"), self._intake.classes
        classes = dict(channels.get(channel, {}))
        for cls in events:
            for name in cls.__ensue__.names:
                if classes.setdefault(name, cls) is not cls:
                    raise ConfigurationError(f"Two classes have the type {name!r}. Take only one.")
        if not channels:
            self.subscriber(self._read_again, on=self._intake.unreadable, name=f"{self.name}.take")
        if channel not in channels:
            self._add(partial(self._read_with_workers, errand, channel))
        channels[channel] = classes
        for cls in events:
            self._add(partial(_introduce, cls))

    def _read_again(self, message: Unreadable) -> None:
        self._intake.read_again(self._wired, message)

    def _read_with_workers(self, errand: str, channel: str, wiring: Wiring) -> None:
        link = Link(self._settings, channel, taking=True)
        wiring.core.lifespans.append(link.lifespan)
        reader = Reader(wiring, self._intake, link, channel)
        add_errand(wiring.core, errand, reader.step, reader.backlog)

    def _errand(self, what: str) -> str:
        return check_label(f"{what} on {self.name}", "A channel with its broker")


def _introduce(cls: type[Event], wiring: Wiring) -> None:
    wiring.publisher.introduce(cls)


def _watch(errand: str, link: Link, wiring: Wiring) -> None:
    wiring.core.lifespans.append(link.lifespan)
    add_errand(wiring.core, errand, link.check)


def _check(events: tuple[object, ...], channel: str, example: str) -> None:
    if not events or not all(isinstance(cls, type) and issubclass(cls, Event) for cls in events):
        raise ConfigurationError(f"Name one or more Event classes, as in {example}.")
    check_name(channel, "A queue, subject, stream or topic")
