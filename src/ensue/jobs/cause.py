"""What a job or event inherits from whatever led to it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ensue.codec import encode_plain
from ensue.errors import InvalidPayload

META_BYTES = 16_384


class Cause(msgspec.Struct, frozen=True, omit_defaults=True):
    meta: dict[str, Any] = {}
    correlation_id: int | None = None
    causation_id: int | None = None
    depth: int = 0
    """How many events lie between it and the start of its chain."""
    deaths: int = 0
    """How many of those announced a dead letter."""
    trace: dict[str, str] = {}
    """The headers that carry OpenTelemetry's context."""

    def with_meta(self, meta: Mapping[str, Any] | None) -> "Cause":
        if not meta:
            return self
        if not isinstance(meta, Mapping):
            raise InvalidPayload(f"meta= takes a dict, not a {type(meta).__name__}.")
        merged = {**self.meta, **meta}
        encode_plain(merged, META_BYTES, "meta=")
        return msgspec.structs.replace(self, meta=merged)

    def through(self, event_id: int) -> "Cause":
        """What an event with this cause hands down to its subscribers."""
        first = self.correlation_id or event_id
        return Cause(self.meta, first, event_id, self.depth + 1, self.deaths, self.trace)

    def after_waiting(self) -> "Cause":
        """A chain that takes its time is no runaway."""
        return msgspec.structs.replace(self, depth=0)

    def encode(self) -> str | None:
        return None if self is NO_CAUSE or self == NO_CAUSE else msgspec.json.encode(self).decode()

    @staticmethod
    def decode(context: str | None) -> "Cause":
        try:
            return _decoder.decode(context) if context else NO_CAUSE
        except (msgspec.DecodeError, RecursionError):  # written by hand; the job can still run
            return NO_CAUSE


NO_CAUSE = Cause()
_decoder = msgspec.json.Decoder(Cause)
