"""RabbitMQ: durable queues, and persistent, confirmed publishes that fail when unroutable."""

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Any

from aiormq import spec
from aiormq.abc import DeliveredMessage
from aiormq.exceptions import ChannelNotFoundEntity, ChannelPreconditionFailed, DeliveryError
from faststream.rabbit import RabbitBroker

from ensue.integrations.brokers.adapter import BATCH, CONTENT_TYPE, WAIT, Adapter, Refused

_LONGEST_ID, _PERSISTENT = 255, 2


class RabbitMQ(Adapter):
    def build(self, options: dict[str, Any]) -> RabbitBroker:
        return RabbitBroker(self.settings.address.url, **options)

    async def open(self, *, taking: bool) -> None:
        # A bare channel fails once its connection has, where aio-pika's would wait for the next.
        self._bare = bare = (await self.broker.connect()).transport.connection
        self._exchange = None if taking else self.settings.exchange
        self._consumer = None
        self._idle: list[Any] = []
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
        if len(message_id.encode()) > _LONGEST_ID:
            message_id = sha256(message_id.encode()).hexdigest()
        properties = spec.Basic.Properties(
            content_type=CONTENT_TYPE, delivery_mode=_PERSISTENT, message_id=message_id
        )
        # The broker refuses a message by closing its channel, so none shares one with another.
        amqp = self._idle.pop() if self._idle else await self._bare.channel(on_return_raises=True)
        try:
            await amqp.basic_publish(
                body,
                exchange=self._exchange or "",
                routing_key=self.channel,
                properties=properties,
                mandatory=True,
            )
        except ChannelPreconditionFailed as error:  # such as for its max_message_size
            raise Refused(error) from None
        except DeliveryError:  # which quotes the message
            self._idle.append(amqp)
            raise Refused("no queue took the message. Bind one, or make room in it.") from None
        self._idle.append(amqp)

    async def fetch(self) -> list[bytes]:
        self._batch = []
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT):
                self._batch.append(await self._inbox.get())
        self._batch += [self._inbox.get_nowait() for _ in range(self._inbox.qsize())]
        return [message.body for message in self._batch]

    async def acknowledge(self) -> None:
        await self._amqp.basic_ack(self._batch[-1].delivery_tag, multiple=True)

    async def backlog(self) -> int:
        queue = await self._amqp.queue_declare(self.channel, passive=True)
        await self.check()  # what was on its way here, and so not counted, precedes this answer
        return int(queue.message_count) + self._inbox.qsize()
