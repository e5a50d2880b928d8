"""The secret that guards the pinger's URL. Only its digest is kept, and no error repeats it."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from hmac import compare_digest

from ensue.errors import ConfigurationError

_SHORTEST, _FEWEST_DISTINCT = 20, 8


class Token:
    def __init__(self, secret: str) -> None:
        secret = secret.strip() if isinstance(secret, str) else ""
        strong = len(secret) >= _SHORTEST and len(set(secret)) >= _FEWEST_DISTINCT
        if not (strong and secret.isascii() and secret.isprintable()):
            raise ConfigurationError(
                f"token= takes at least {_SHORTEST} random ASCII characters. Make one with: "
                "python -c 'import secrets; print(secrets.token_urlsafe())'"
            )
        self._digest = sha256(secret.encode()).digest()

    def admits(self, authorization: bytes, own_header: bytes) -> bool:
        return any(
            compare_digest(sha256(offered.strip()).digest(), self._digest)
            for offered in (own_header, *_credentials(authorization))
        )


def _credentials(authorization: bytes) -> Iterator[bytes]:
    scheme, _, value = authorization.strip().partition(b" ")
    if scheme.lower() == b"bearer":
        yield value
    elif scheme.lower() == b"basic":
        with suppress(ValueError):
            yield base64.b64decode(value).partition(b":")[2]
