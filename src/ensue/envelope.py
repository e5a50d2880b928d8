"""What is known about a stored event, beside its fields."""

from datetime import datetime
from typing import Any

from msgspec import Struct


class Envelope(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    time: datetime
    position: int | None
    """Its place in the one dense order of all events; None until the router has seen it."""
    stream: str | None
    version: int | None
    """Its place in its stream, from 1."""
    correlation_id: int
    """The first event of its chain, which may be itself."""
    causation_id: int | None
    """The event that led to it."""
    job_id: int | None
    """The job that published it."""
    meta: dict[str, Any]
