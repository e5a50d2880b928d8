"""Hooks that are fired later, by a worker."""
