"""How a command is turned down."""

from ensue.errors import EnsueError
from ensue.jobs.retry import Permanent


class Rejected(Permanent):
    """Raise this to refuse a command. `execute` raises it, and a sent command ends dead."""


class AlreadyDone(Rejected):
    """Raise this for a duplicate. `execute` raises it, and a sent command succeeds."""


class Conflict(EnsueError):
    """The aggregate is not at the version that the command was decided for."""
