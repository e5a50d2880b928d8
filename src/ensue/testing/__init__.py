"""Testing an app without touching its database."""

from ensue.testing.isolation import Isolated, isolated
from ensue.testing.scenarios import given

__all__ = ["Isolated", "given", "isolated"]
