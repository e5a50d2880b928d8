"""How an action is written as a job: its hook as a name, and its arguments as a payload."""

from typing import Any
from urllib.parse import unquote

from ensue.codec import decode_plain, encode_plain
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.inline.callbacks import check_hook_name
from ensue.jobs.options import JobOptions, check_filing
from ensue.storage.schema import NAME_LENGTH

PREFIX = "action:"
USUAL_ORDER = 10
"""The order that stands level with other jobs' priority of 0."""


def job_name(hook: str) -> str:
    if len(name := escaped_name(check_hook_name(hook))) > NAME_LENGTH:
        raise ConfigurationError(
            f"The hook {hook!r:.60} is too long for an action. Keep it to "
            f"{NAME_LENGTH - len(PREFIX)} characters, where a space or % counts as three."
        )
    return name


def escaped_name(hook: str) -> str:
    """Unchecked. A hook may have spaces, and a job's name may not."""
    return PREFIX + hook.replace("%", "%25").replace(" ", "%20")


def hook_of(name: str) -> str:
    return unquote(name.removeprefix(PREFIX))


def encode_args(args: object, max_bytes: int) -> str:
    if not isinstance(args, list | tuple):
        raise InvalidPayload(f"An action's arguments are a list, as in [42], not {args!r:.60}.")
    return encode_plain({"args": list(args)}, max_bytes, "the action's arguments")


def decode_args(payload: str | bytes) -> list[Any]:
    match decode_plain(payload):
        case {"args": list(args)}:
            return args
    raise InvalidPayload('An action\'s payload must be of the form {"args": […]}.')


def checked_group(group: str | None) -> str | None:
    _queue, _priority, checked = check_filing({"group": group})
    return checked


def job_options(order: int, group: str | None) -> JobOptions:
    """A lower order runs first, as a higher priority does."""
    return {"priority": USUAL_ORDER - order, "group": checked_group(group)}
