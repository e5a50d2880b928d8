"""Taking messages in: fetch, commit, and only then acknowledge."""

from collections.abc import Sequence
from hashlib import sha256
from threading import Lock

from ensue.codec import decode_message, encode_message
from ensue.errors import InvalidPayload
from ensue.events.arrivals import Arrival, take_in
from ensue.integrations.brokers import cloudevents
from ensue.integrations.brokers.cloudevents import META_KEY, Author
from ensue.integrations.brokers.link import Connection, Link
from ensue.jobs.retry import Permanent
from ensue.messages import Event
from ensue.storage.statements import to_json
from ensue.wiring import Wiring

_MOST_KEPT = 4 * 2**20  # a row that the database refused would hold up the whole channel


class Unreadable(Event, name="ensue.Unreadable"):
    """A message that could not be taken in. Its dead letter, when retried, reads it again."""

    channel: str
    body: bytes
    size: int
    """More than `body` holds, if the message was too large to keep whole."""


class Intake:
    def __init__(self, broker: str, author: Author) -> None:
        class Refused(Unreadable, name=f"{broker}.Unreadable"):
            """One for each broker, so that only its own subscriber gets it."""

        self.unreadable = Refused
        self.classes: dict[str, dict[str, type[Event]]] = {}
        """By channel, and then by type."""
        self._broker, self._author = broker, author

    def store(self, wiring: Wiring, channel: str, bodies: Sequence[bytes]) -> None:
        wiring.core.database.prepare()  # which tells the author who it is
        taken: list[Arrival] = []
        for body in bodies:
            try:
                taken += self._read(channel, body, wiring.core.max_payload)
            except InvalidPayload:
                taken.append(self._kept(channel, body, wiring.core.max_payload))
        _commit(wiring, taken)

    def read_again(self, wiring: Wiring, message: Unreadable) -> None:
        if message.size > len(message.body):
            raise Permanent(
                f"A message of {message.size:,} bytes is too large, and only its start was kept. "
                "Raise App(max_payload=…), and have it sent again."
            )
        try:
            taken = self._read(message.channel, message.body, wiring.core.max_payload)
        except InvalidPayload as error:
            raise Permanent(f"From {message.channel}: {error}") from None
        _commit(wiring, taken)

    def _read(self, channel: str, body: bytes, limit: int) -> list[Arrival]:
        message = cloudevents.read(body)
        if self._author.wrote(message):  # its subscribers have had it
            return []
        if (cls := self.classes.get(channel, {}).get(message.type)) is None:
            raise InvalidPayload(
                f"The type {message.type!r:.200} is not taken. Name its class in take(), and retry."
            )
        payload, version = message.payload, message.dataversion or 1
        if len(payload) > limit:
            raise InvalidPayload(
                f"{len(payload):,} bytes is over the limit of {limit:,}. "
                "Raise App(max_payload=…), and retry."
            )
        decode_message(cls, payload, version)  # here, as a projection could not get past it
        try:
            data = payload.decode()
        except UnicodeError:  # in a field that the class skips
            raise InvalidPayload("Its data is not valid UTF-8. Have it sent again.") from None
        origin = {"source": message.source, "id": message.id, "time": message.time}
        meta = {META_KEY: {"broker": self._broker, "channel": channel, **origin}}
        key = f"cloudevent:{to_json([message.source, message.id])}"
        return [Arrival(key, cls, data, meta, version, message.trace)]

    def _kept(self, channel: str, body: bytes, limit: int) -> Arrival:
        key = f"unreadable:{sha256(body).hexdigest()}:{self._broker}:{channel}"
        kept = body[: max(_MOST_KEPT, 2 * limit)]
        event = self.unreadable(channel=channel, body=kept, size=len(body))
        return Arrival(key, self.unreadable, encode_message(event, 2**31), {})


def _commit(wiring: Wiring, taken: Sequence[Arrival]) -> None:
    wiring.core.database.run(lambda tx: take_in(tx, wiring.publisher, taken))


class Reader:
    """While the database is away it holds one batch, unacknowledged, and fetches no more."""

    def __init__(self, wiring: Wiring, intake: Intake, link: Link, channel: str) -> None:
        self._wiring, self._intake, self._link, self._channel = wiring, intake, link, channel
        self._held: tuple[Connection, list[bytes]] | None = None
        self._turn = Lock()  # among the workers of one process

    def step(self) -> int:
        with self._turn:
            if self._held is None:
                connection = self._link.connect()
                if not (bodies := connection.call(lambda adapter: adapter.fetch())):
                    connection.call(
                        lambda adapter: adapter.check()
                    )  # an outage can look like silence
                    return 0
                self._held = connection, bodies
            connection, bodies = self._held
            self._intake.store(self._wiring, self._channel, bodies)
            self._held = None
            if not connection.failure:  # or else they will come again, as duplicates
                connection.call(lambda adapter: adapter.acknowledge())
            return len(bodies)

    def backlog(self) -> int:
        return self._link.connect().call(lambda adapter: adapter.backlog())
