"""Taking signed posts: the plugin's batches, and WooCommerce's webhooks."""

import base64
import hashlib
import hmac
import logging
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from html import unescape

import msgspec

from ensue.codec import decode_plain, encode_message
from ensue.errors import ConfigurationError, DatabaseUnavailable, InvalidPayload, SchemaMismatch
from ensue.events.arrivals import Arrival, take_in
from ensue.extras import extra
from ensue.wiring import Wiring
from ensue.wordpress.events import WooWebhook
from ensue.wordpress.outbox import Outbox, Row

with extra("web"):
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import PlainTextResponse
    from starlette.types import Receive, Scope, Send

log = logging.getLogger("ensue")

Reply = tuple[int, str]
"""A status and its text."""

_FRESH_FOR = 300
_PING = re.compile(rb"webhook_id=\d{1,20}")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|#0*(?:34|38|39|60|62)|#x0*(?:22|26|27));")
_FORGED = 401, "The signature is wrong. Check that both sides have the same secret."


class Endpoint(ABC):
    """An ASGI app. From a Django or Flask view, call `receive`."""

    largest: int
    """A body's bytes."""

    def __init__(self, secret: str, wiring: Callable[[], Wiring], shortest: int) -> None:
        if not isinstance(secret, str) or len(secret.strip()) < shortest:
            raise ConfigurationError(f"An endpoint's secret needs {shortest} characters or more.")
        self._secret, self._wiring = secret.strip(), wiring

    def receive(self, headers: Mapping[str, str], body: bytes) -> Reply:
        if len(body) > self.largest:
            return 413, f"A body is at most {self.largest:,} bytes."
        try:
            return self._take({name.lower(): value for name, value in headers.items()}, body)
        except (InvalidPayload, msgspec.DecodeError) as error:
            return 400, f"The body cannot be used: {error}"
        except (DatabaseUnavailable, SchemaMismatch) as error:
            log.error("A post from WordPress was not stored. %s", error)
            return 503, "The database is away. Try again later."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, body = Request(scope, receive), bytearray()
        if request.method == "POST":
            try:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > self.largest:
                        break
            except ClientDisconnect:
                return
            status, text = await run_in_threadpool(self.receive, request.headers, bytes(body))
        else:
            status, text = 405, "This takes only POST."
        await PlainTextResponse(text, status, {"Allow": "POST"})(scope, receive, send)

    @abstractmethod
    def _take(self, headers: Mapping[str, str], body: bytes) -> Reply: ...


def _matches(given: str, expected: bytes) -> bool:
    return hmac.compare_digest(given.strip().encode(errors="replace"), expected)


class PluginEndpoint(Endpoint):
    largest = 2**21

    def __init__(self, secret: str, wiring: Callable[[], Wiring], outbox: Outbox) -> None:
        super().__init__(secret, wiring, shortest=16)
        self._outbox = outbox

    def _take(self, headers: Mapping[str, str], body: bytes) -> Reply:
        sent_at = headers.get("ensue-timestamp", "")
        if not re.fullmatch("[0-9]{1,12}", sent_at):
            return _FORGED
        signature = hmac.digest(self._secret.encode(), f"{sent_at}.".encode() + body, "sha256")
        if not _matches(headers.get("ensue-signature", ""), signature.hex().encode()):
            return _FORGED
        if abs(time.time() - int(sent_at)) > _FRESH_FOR:
            return 401, f"It was signed over {_FRESH_FOR} seconds from now. Check both clocks."
        rows = msgspec.convert(decode_plain(body), list[Row])
        self._outbox.store(self._wiring(), rows)
        return 200, f"Received {len(rows)}"


class WooEndpoint(Endpoint):
    def __init__(self, secret: str, wiring: Callable[[], Wiring], site: str) -> None:
        super().__init__(secret, wiring, shortest=1)
        self._site = site
        # WooCommerce signs with its secret's HTML entities decoded.
        self._key = _ENTITY.sub(lambda found: unescape(found[0]), self._secret).encode()

    @property
    def largest(self) -> int:  # type: ignore[override]
        return self._wiring().core.max_payload

    def _take(self, headers: Mapping[str, str], body: bytes) -> Reply:
        signature, topic, source, *delivery = (
            headers.get(f"x-wc-webhook-{name}", "")
            for name in ("signature", "topic", "source", "id", "delivery-id")
        )
        if not signature and _PING.fullmatch(body):  # sent unsigned, when a webhook is saved
            return 200, "Ready"
        if not _matches(signature, base64.b64encode(hmac.digest(self._key, body, "sha256"))):
            return _FORGED
        if not re.fullmatch(r"[\w-]{1,100}\.[\w./-]{1,200}", topic):
            return 400, "X-WC-Webhook-Topic is missing. It names a topic, as in order.created."
        data = msgspec.convert(decode_plain(body), dict)
        event, wiring = WooWebhook(topic=topic, source=source[:500], data=data), self._wiring()
        # All deliveries of one second share an id, so the rest has to tell them apart.
        digest = hashlib.sha256(ascii((self._site, topic, delivery)).encode() + body).hexdigest()
        payload = encode_message(event, 2 * self.largest)
        origin = {"wordpress": {"site": self._site, "hook": topic}}
        arrival = Arrival(f"woocommerce:{digest}", WooWebhook, payload, origin)
        wiring.core.database.run(lambda tx: take_in(tx, wiring.publisher, [arrival]))
        return 200, "Received"
