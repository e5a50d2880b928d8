"""Dispatch in the caller's thread, with no database."""

from ensue.inline.bus import STOP, Bus
from ensue.inline.hooks import Hooks

__all__ = ["STOP", "Bus", "Hooks"]
