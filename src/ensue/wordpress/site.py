"""A WordPress site, as a module of an app."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import URL

from ensue.errors import ConfigurationError
from ensue.messages import Event
from ensue.module import Module
from ensue.wiring import Wiring
from ensue.wordpress import plugin
from ensue.wordpress.events import READY
from ensue.wordpress.outbox import Outbox
from ensue.wordpress.scheduling import SiteActions
from ensue.wordpress.tables import Tables
from ensue.worker.errands import add_errand

if TYPE_CHECKING:
    from ensue.wordpress.endpoints import Endpoint


class Site(Module):
    """`database` is the site's MySQL URL. With one, every worker reads the plugin's outbox, unless
    `outbox=False`. Without, the plugin posts to `endpoint()`. `events` picks the ready ones.
    """

    def __init__(
        self,
        database: str | URL | None = None,
        *,
        prefix: str | None = None,
        name: str = "wordpress",
        events: Iterable[type[Event]] | None = None,
        outbox: bool = True,
    ) -> None:
        super().__init__(name)
        self._outbox = Outbox(name)
        chosen = READY.values() if events is None else events
        self._ready = [plugin.ready_event(getattr(cls, "__name__", cls)) for cls in chosen]
        self._forwarded: dict[str, list[str]] = {}
        self._actions: SiteActions | None = None
        if database is not None:
            tables = Tables(database, prefix)
            self._actions = SiteActions(self, tables)
            self._add(lambda wiring: wiring.core.database.closers.append(tables.close))
            if outbox:
                self._add(partial(self._read_with_workers, tables))

    def forward(
        self, hook: str, event: type[Event] | None = None, *, args: Sequence[str] | None = None
    ) -> None:
        """Has the plugin record any hook, as `event` or else as HookFired.

        `args` names its arguments in order, with "_" for one to skip. Only those leave the site.
        By default they are the event's fields.
        """
        if event is not None and not (isinstance(event, type) and issubclass(event, Event)):
            raise ConfigurationError(f"forward() takes an Event class, or args=, not {event!r}.")
        fields = event.__struct_fields__ if event else ()
        hook, names = plugin.forwarding(hook, fields if args is None else args)
        if hook in self._forwarded:
            raise ConfigurationError(
                f"{hook} is forwarded already. Give its event more subscribers."
            )
        if event:
            if unknown := {*names} - {*fields, "_"}:
                raise ConfigurationError(
                    f"{event.__name__} has no field {min(unknown)!r}. It has: {', '.join(fields)}."
                )
            self._outbox.classes[hook] = event
        self._forwarded[hook] = names

    def plugin(self, *, post_to: str | None = None) -> str:
        """The PHP for wp-content/mu-plugins/ensue.php."""
        return plugin.source(self._ready, self._forwarded, post_to)

    def endpoint(self, secret: str) -> Endpoint:
        """For the plugin's batches. `secret` is the site's ENSUE_SECRET."""
        from ensue.wordpress.endpoints import PluginEndpoint

        return PluginEndpoint(secret, lambda: self._wired, self._outbox)

    def woocommerce(self, secret: str) -> Endpoint:
        """For WooCommerce's webhooks, which become WooWebhook events."""
        from ensue.wordpress.endpoints import WooEndpoint

        return WooEndpoint(secret, lambda: self._wired, self.name or "")

    @property
    def actions(self) -> SiteActions:
        """Schedules actions for the site's PHP to run."""
        if self._actions is None:
            raise ConfigurationError("To schedule actions there, give Site() its database's URL.")
        return self._actions

    def _read_with_workers(self, tables: Tables, wiring: Wiring) -> None:
        step = partial(self._outbox.read, wiring, tables)
        add_errand(wiring.core, f"read the outbox of {self.name}", step)
