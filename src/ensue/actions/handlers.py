"""Running an action. A worker has a handler for a hook for as long as the hook has a callback."""

from collections.abc import Iterator
from typing import Any

from ensue.actions.as_job import PREFIX, decode_args, escaped_name, hook_of
from ensue.inline.hooks import Hooks
from ensue.jobs.handler import Handler
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.signatures import is_async
from ensue.storage.schema import NAME_LENGTH


class ActionHandler(Handler):
    kind = "action"

    def __init__(self, hooks: Hooks, name: str, awaits: bool) -> None:
        self._hooks, self._hook = hooks, hook_of(name)
        super().__init__(self._afire if awaits else self._fire, "", {"name": name})

    def decode(self, run: Run) -> tuple[Any, ...]:
        if not self._hooks.has_action(self._hook):
            raise Snooze(1, "The hook's last callback has been removed from this worker.")
        return tuple(decode_args(run.payload or ""))

    def _fire(self, *args: Any) -> None:
        self._hooks.do_action(self._hook, *args)

    async def _afire(self, *args: Any) -> None:
        await self._hooks.ado_action(self._hook, *args)


class WithActions(dict[str, Handler]):
    """The registered handlers, and one for each hook that has a callback just now.

    Every way of reading it includes both. Only the registered ones are stored in it.
    """

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._made: dict[tuple[str, bool], Handler] = {}

    def get(self, name: str, default: Any = None) -> Any:
        if not _is_action(name) or not self._hooks.has_action(hook_of(name)):
            return super().get(name, default)
        callbacks = (*self._hooks._callbacks(hook_of(name)), *self._hooks._callbacks("all"))
        # A handler is either sync or async, and a hook's callbacks may change which it must be.
        key = name, any(is_async(each.fn) for each in callbacks)
        return self._made.get(key) or self._made.setdefault(key, ActionHandler(self._hooks, *key))

    def __getitem__(self, name: str) -> Handler:
        handler: Handler | None = self.get(name)
        if handler is None:
            raise KeyError(name)
        return handler

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    def __iter__(self) -> Iterator[str]:
        actions = filter(_is_action, map(escaped_name, self._hooks._attached()))
        return iter(dict.fromkeys([*super().__iter__(), *actions]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def keys(self) -> Any:
        return self.copy().keys()

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()

    def copy(self) -> dict[str, Handler]:
        """As it is now: another thread may remove a hook's last callback at any time."""
        return {name: handler for name in self if (handler := self.get(name))}


def _is_action(name: str) -> bool:
    """A hook whose name is too long for a job can only be fired inline."""
    return name.startswith(PREFIX) and len(name) <= NAME_LENGTH
