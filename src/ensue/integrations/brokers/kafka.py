"""Kafka: writes that every in-sync replica has, and a group whose offsets we commit ourselves."""

from typing import Any

from aiokafka.errors import MessageSizeTooLargeError  # type: ignore[import-untyped]
from faststream.kafka import KafkaBroker

from ensue.integrations.brokers.adapter import BATCH, CONTENT_TYPE, WAIT, Adapter


class Kafka(Adapter):
    refusals = (MessageSizeTooLargeError,)
    _consumer: Any = None

    def build(self, options: dict[str, Any]) -> KafkaBroker:
        host = self.settings.address.host
        return KafkaBroker(host, acks="all", enable_idempotence=True, **options)

    async def open(self, *, taking: bool) -> None:
        make_consumer = await self.broker.connect()
        if taking:
            self._consumer = make_consumer(
                group_id=self.settings.group, enable_auto_commit=False, auto_offset_reset="earliest"
            )
            # Subscribing after the start joins the group in the background, however long it takes.
            await self._consumer.start()
            self._consumer.subscribe([self.channel])

    async def check(self) -> None:
        await self.broker.config.admin_client.describe_cluster()

    async def send(self, body: bytes, message_id: str, key: str | None) -> None:
        partition_key = key.encode() if key else None  # Kafka keeps order within a partition
        headers = {"content-type": CONTENT_TYPE}
        await self.broker.publish(body, self.channel, key=partition_key, headers=headers)

    async def fetch(self) -> list[bytes]:
        found = await self._consumer.getmany(timeout_ms=int(WAIT * 1000), max_records=BATCH)
        self._offsets = {part: records[-1].offset + 1 for part, records in found.items() if records}
        return [record.value or b"" for records in found.values() for record in records]

    async def acknowledge(self) -> None:
        await self._consumer.commit(self._offsets)

    async def backlog(self) -> int:
        ends = await self._consumer.end_offsets(list(self._consumer.assignment()))
        return sum([int(end - await self._consumer.position(part)) for part, end in ends.items()])

    async def close(self) -> None:
        try:
            if self._consumer:
                await self._consumer.stop()
        finally:
            await super().close()
