"""What Ensue raises."""


class EnsueError(Exception):
    """The base of every error that Ensue raises. Its text names the cause and the cure."""


class ConfigurationError(EnsueError, ValueError):
    """A URL, an option or a registration cannot work."""


class InvalidPayload(EnsueError, ValueError):
    """A value cannot be stored, or a stored one no longer fits its type."""


class DatabaseUnavailable(EnsueError):
    """The database cannot be reached or written to just now."""


class SchemaMismatch(EnsueError):
    """The database's tables are missing, older or newer than this release expects."""


class NotFound(EnsueError, LookupError):
    """Nothing has that id or name."""


class InvalidState(EnsueError):
    """The operation does not apply to the state that its target is in."""


class JobTimeout(EnsueError, TimeoutError):
    """A handler ran past its timeout."""


class JobCancelled(EnsueError):
    """Raised inside a handler to end its job as cancelled."""
