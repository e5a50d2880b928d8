"""`ensue hooks`."""

from typing import TYPE_CHECKING

import typer

from ensue.cli import output
from ensue.cli.options import Json, own_app

if TYPE_CHECKING:
    from ensue.inline.catalogue import HookInfo


def hooks(context: typer.Context, json: Json = False) -> None:
    """Show the hooks that the app offers, and what is attached to them."""
    catalogue = own_app(context).hooks.catalogue()
    if json:
        output.as_json(catalogue)
        return
    for index, hook in enumerate(catalogue):
        if index:
            output.say("")
        _show(hook)


def _show(hook: "HookInfo") -> None:
    if hook.kind:
        output.say(f"{hook.kind} {hook.name}({', '.join(hook.arguments)})")
        output.entry(f"    {hook.description}")
    else:
        output.say(f"{hook.name} ({'every hook' if hook.name == 'all' else 'not declared'})")
    for name, meaning in hook.arguments.items():
        output.entry(f"    {name}: {meaning}")
    for each in hook.callbacks:
        note = " (async)" * each.is_async + " (bridge)" * each.is_bridge
        output.say(f"    -> {each.name}, order {each.order}{note}")
