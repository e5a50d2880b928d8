"""What the tests and benchmarks share: servers, databases, processes and waiting."""

from .waiting import wait_until

__all__ = ["wait_until"]
