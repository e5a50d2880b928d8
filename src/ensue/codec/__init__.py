"""Values to JSON text and back. What would not come back as it went in is refused."""

from ensue.codec.arguments import Arguments
from ensue.codec.payloads import (
    NewerVersion,
    decode_message,
    decode_plain,
    decode_result,
    decode_state,
    encode_message,
    encode_plain,
    encode_result,
    encode_state,
    only_stored,
)
from ensue.codec.text import MAX_BYTES, MAX_DEPTH

__all__ = [
    "MAX_BYTES",
    "MAX_DEPTH",
    "Arguments",
    "NewerVersion",
    "decode_message",
    "decode_plain",
    "decode_result",
    "decode_state",
    "encode_message",
    "encode_plain",
    "encode_result",
    "encode_state",
    "only_stored",
]
