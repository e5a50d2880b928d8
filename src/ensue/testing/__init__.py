"""Testing an app without touching its database."""

from ensue.testing.isolation import Isolated, isolated

__all__ = ["Isolated", "isolated"]
