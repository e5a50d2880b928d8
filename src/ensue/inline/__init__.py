"""Dispatch in the caller's thread, with no database."""

from ensue.inline.bus import STOP, Bus

__all__ = ["STOP", "Bus"]
