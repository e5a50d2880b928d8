"""NATS: JetStream on disk, with a durable pull consumer."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote
from zlib import crc32

from faststream.nats import NatsBroker
from faststream.security import SASLPlaintext
from nats.js.api import AckPolicy, ConsumerConfig, StorageType
from nats.js.errors import APIError, NotFoundError

from ensue.integrations.brokers.adapter import BATCH, CONTENT_TYPE, TIMEOUT, WAIT, Adapter, Refused
from ensue.jobs.controls import key_text


class NATS(Adapter):
    refusals = (APIError, Refused)
    _client: Any = None

    def build(self, options: dict[str, Any]) -> NatsBroker:
        address = self.settings.address
        url, user, password = address.url, address.parts.username, address.parts.password
        if user and password:  # which the client would not percent-decode
            url = f"nats://{address.host}"
            options.setdefault("security", SASLPlaintext(unquote(user), unquote(password)))
        # The errand does the retrying. To this client, 0 attempts means no limit.
        options |= {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
        return NatsBroker(url, **options)

    async def open(self, *, taking: bool) -> None:
        self._client = await self.broker.connect()
        self._jetstream = jetstream = self._client.jetstream()
        self._pull = None
        try:
            self._stream = await jetstream.find_stream_name_by_subject(self.channel)
        except NotFoundError:
            self._stream = _name(self.channel)
            await jetstream.add_stream(
                name=self._stream, subjects=[self.channel], storage=StorageType.FILE
            )
        if taking:
            config = ConsumerConfig(
                ack_policy=AckPolicy.EXPLICIT, ack_wait=self.settings.reclaim_after
            )
            durable = _name(f"{self.settings.group} {self.channel}")
            self._pull = await jetstream.pull_subscribe(self.channel, durable, self._stream, config)

    async def check(self) -> None:
        await (
            self._pull.consumer_info() if self._pull else self._jetstream.stream_info(self._stream)
        )

    async def send(self, body: bytes, message_id: str, key: str | None) -> None:
        # The server drops a repeated id within a stream, which may hold several subjects.
        once = key_text(f"{message_id} {self.channel}").strip()
        headers = {
            "content-type": CONTENT_TYPE,
            "Nats-Msg-Id": once,
            "Nats-Expected-Stream": self._stream,
        }
        # The client counts only the body. The server counts the headers too, and hangs up.
        head = "\r\n".join(["NATS/1.0", *map(": ".join, headers.items()), "\r\n"])
        if (size := len(head.encode()) + len(body)) > (most := self._client.max_payload):
            raise Refused(
                f"the message has {size:,} bytes with its headers, and the server takes {most:,}. "
                "Raise the server's max_payload."
            )
        await self._jetstream.publish(self.channel, body, TIMEOUT, headers=headers)

    async def fetch(self) -> list[bytes]:
        assert self._pull
        self._batch = []
        with suppress(TimeoutError):
            self._batch = await self._pull.fetch(BATCH, WAIT)
        return [message.data for message in self._batch]

    async def acknowledge(self) -> None:
        for message in self._batch:
            await message.ack()
        await self._client.flush()

    async def backlog(self) -> int:
        assert self._pull
        info = await self._pull.consumer_info()
        return int((info.num_pending or 0) + (info.num_ack_pending or 0))

    async def close(self) -> None:
        if self._client:  # FastStream would drain it, which needs the server
            await self._client.close()


def _name(text: str) -> str:
    """One that a stream or a consumer may have, and that no other text gets."""
    plain = re.sub(r"[^\w-]+", "-", text, flags=re.ASCII).strip("-")[:100]
    return text if plain == text else f"{plain}-{crc32(text.encode()):08x}"
