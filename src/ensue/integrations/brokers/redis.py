"""Redis Streams: a consumer group, which reclaims what a dead consumer left pending."""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from faststream.redis import BinaryMessageFormatV1, RedisBroker
from redis.exceptions import ReadOnlyError, ResponseError

from ensue.integrations.brokers.adapter import BATCH, WAIT, Adapter

_FIELD = b"__data__"  # where FastStream's consumers look
_FORGOTTEN_AFTER = 3_600_000  # ms: each connection is a new consumer, so idle ones are deleted


class Redis(Adapter):
    refusals = (ResponseError,)

    def build(self, options: dict[str, Any]) -> RedisBroker:
        return RedisBroker(self.settings.address.url, **options)

    async def open(self, *, taking: bool) -> None:
        self._client = await self.broker.connect()
        self._group = self.channel, self.settings.group
        self._consumer, self._cursor = uuid4().hex, b"0-0"
        await self.check()
        if not taking:
            return
        try:
            await self._client.xgroup_create(*self._group, id="0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise
        for other in await self._client.xinfo_consumers(*self._group):
            if not other["pending"] and other["idle"] > _FORGOTTEN_AFTER:
                await self._client.xgroup_delconsumer(*self._group, other["name"])

    async def check(self) -> None:
        await self._client.ping()

    async def send(self, body: bytes, message_id: str, key: str | None) -> None:
        # FastStream's publish would wrap it in a binary envelope that only FastStream reads.
        try:
            await self._client.xadd(self.channel, {_FIELD: body})
        except ReadOnlyError as error:  # after a failover, a new connection finds the primary
            raise ConnectionError(error) from None

    async def fetch(self) -> list[bytes]:
        idle = round(self.settings.reclaim_after * 1000)
        self._cursor, entries, *_ = await self._client.xautoclaim(
            *self._group, self._consumer, idle, self._cursor, BATCH
        )
        if not (entries := [entry for entry in entries if entry[1]]):  # or it has been trimmed
            streams = await self._client.xreadgroup(
                self.settings.group, self._consumer, {self.channel: ">"}, BATCH, int(WAIT * 1000)
            )
            entries = streams[0][1] if streams else []
        self._ids = [entry_id for entry_id, _ in entries]
        return [_body(fields) for _, fields in entries]

    async def acknowledge(self) -> None:
        await self._client.xack(*self._group, *self._ids)

    async def backlog(self) -> int:
        groups = await self._client.xinfo_groups(self.channel)
        (group,) = (each for each in groups if each["name"] == self.settings.group.encode())
        if (unread := group.get("lag")) is None:  # before Redis 7, or after an XDEL
            later = await self._client.xread({self.channel: group["last-delivered-id"]}, count=1)
            unread = await self._client.xlen(self.channel) if later else 0
        return int(unread + group["pending"])


def _body(fields: dict[bytes, bytes]) -> bytes:
    if len(fields) > 1 and _FIELD not in fields:  # for its dead letter
        return b"\n".join(b"%s: %s" % field for field in fields.items())
    body = fields.get(_FIELD, next(iter(fields.values())))
    if body.startswith(BinaryMessageFormatV1.IDENTITY_HEADER):
        with suppress(Exception):  # then it is kept as it came
            return BinaryMessageFormatV1.parse(body)[0] or body
    return body
