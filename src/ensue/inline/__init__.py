"""Dispatch in the caller's thread, with no database."""
