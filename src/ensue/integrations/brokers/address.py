"""A broker's URL, and which kind of broker it means."""

from importlib.util import find_spec
from urllib.parse import parse_qs, quote, unquote, urlsplit

from ensue.errors import ConfigurationError
from ensue.extras import extra

_KINDS = {  # by scheme: its kind, which names an extra and an adapter, and its client's package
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
        # An @ after the host is the end of a password that has an unencoded / or ? or #.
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

    def censor(self, text: str) -> str:
        given = self.parts.password or self.parts.username or ""  # alone, a name may be a token
        for secret in (given, *parse_qs(self.parts.query).get("password", ())):
            for form in filter(None, (secret, unquote(secret), quote(unquote(secret), safe=""))):
                text = text.replace(form, "***")
        return text
