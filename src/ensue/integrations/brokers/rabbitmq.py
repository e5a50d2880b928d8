"""RabbitMQ: durable queues, and persistent, confirmed publishes that fail when unroutable."""

import asyncio
from contextlib import suppress
from typing import Any

from aiormq.abc import DeliveredMessage
from aiormq.exceptions import ChannelNotFoundEntity, DeliveryError
from faststream.rabbit import Channel, RabbitBroker, RabbitExchange

from ensue.integrations.brokers.line import BATCH, CONTENT_TYPE, WAIT, Line


class Undelivered(Exception):
    """In place of the client's error, which quotes the message."""


class RabbitMQ(Line):
    refusals = (Undelivered,)

    def build(self, options: dict[str, Any]) -> RabbitBroker:
        confirmed = Channel(publisher_confirms=True, on_return_raises=True)
        return RabbitBroker(self.settings.address.url, default_channel=confirmed, **options)

    async def open(self, *, taking: bool) -> None:
        # A bare channel fails once its connection has, where aio-pika's would wait for the next.
        bare = (await self.broker.connect()).transport.connection
        self._exchange = None if taking else self.settings.exchange
        self._consumer = None
        self._amqp = await bare.channel()
        try:
            await self.check()
        except ChannelNotFoundEntity:
            if self._exchange:
                raise
            self._amqp = await bare.channel()
            await self._amqp.queue_declare(self.channel, durable=True)
        if taking:
            self._inbox: asyncio.Queue[DeliveredMessage] = asyncio.Queue()
            await self._amqp.basic_qos(prefetch_count=BATCH)
            consuming = await self._amqp.basic_consume(self.channel, self._inbox.put)
            self._consumer = consuming.consumer_tag

    async def check(self) -> None:
        if self._amqp.is_closed or (self._consumer and self._consumer not in self._amqp.consumers):
            raise ConnectionError("the broker closed the connection, or deleted the queue")
        if self._exchange:
            await self._amqp.exchange_declare(self._exchange, passive=True)
        else:
            await self._amqp.queue_declare(self.channel, passive=True)

    async def send(self, body: bytes, message_id: str, key: str | None) -> None:
        try:
            await self.broker.publish(
                body,
                exchange=self._exchange and RabbitExchange(self._exchange, declare=False),
                routing_key=self.channel,
                mandatory=True,
                persist=True,
                content_type=CONTENT_TYPE,
                message_id=message_id,
            )
        except DeliveryError:
            raise Undelivered("no queue took the message. Bind one, or make room in it.") from None

    async def fetch(self) -> list[bytes]:
        self._batch = []
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT):
                self._batch.append(await self._inbox.get())
        self._batch += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
        return [message.body for message in self._batch]

    async def acknowledge(self) -> None:
        await self._amqp.basic_ack(self._batch[-1].delivery_tag, multiple=True)


LINE = RabbitMQ
