"""Writing out the must-use plugin, with its settings inside it."""

import json
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from urllib.parse import urlsplit

from ensue.errors import ConfigurationError
from ensue.wordpress.events import READY

_HOOK = re.compile(r"[!-~]{1,191}")
_MOST_ARGUMENTS = 30


def ready_event(given: object) -> str:
    name = re.sub(r"^wordpress\.|[-_ ]", "", str(given).strip().lower())
    for known in READY:
        if known.lower() == name:
            return known
    raise ConfigurationError(
        f"{given!r} is not a ready event. Choose among {', '.join(READY)}, or forward its hook."
    )


def forwarding(hook: str, args: Sequence[str]) -> tuple[str, list[str]]:
    if not isinstance(hook, str) or not _HOOK.fullmatch(hook := hook.strip()) or hook == "all":
        raise ConfigurationError(f"{hook!r:.60} is no hook. Name one, in ASCII and without spaces.")
    if isinstance(args, str):
        args = args.split(",") if args.strip() else []
    names = [str(each).strip().removeprefix("$") for each in args]
    named = [name for name in names if name != "_"]
    if (
        not all(map(str.isidentifier, names))
        or len({*named}) < len(named)
        or names[_MOST_ARGUMENTS:]
    ):
        raise ConfigurationError(
            f"The arguments of {hook} need up to {_MOST_ARGUMENTS} distinct names, as in "
            f"order_id,_,status. Those given are {names!r:.100}."
        )
    return hook, names


def source(ready: Sequence[str], hooks: Mapping[str, Sequence[str]], post_to: str | None) -> str:
    if post_to is not None:
        try:
            address = urlsplit(post_to := post_to.strip())
        except ValueError:
            address = urlsplit("")
        if address.scheme not in ("http", "https") or not address.hostname or address.password:
            raise ConfigurationError(
                "The plugin posts to a URL with no password in it, such as https://host/wordpress."
            )
    settings = {"events": sorted(set(ready)), "hooks": hooks, "post_to": post_to}
    # In a nowdoc nothing is special but its last line, which JSON cannot spell.
    template = files("ensue.wordpress").joinpath("ensue.php").read_text("utf-8")
    return template.replace("{{ settings }}", json.dumps(settings, indent=2))
