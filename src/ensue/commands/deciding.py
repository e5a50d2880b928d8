"""Deciding a command against a stream, for `execute` and for a worker alike."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ensue.codec import NewerVersion
from ensue.commands import streams
from ensue.commands.aggregate import Registered
from ensue.commands.handler import CommandHandler
from ensue.commands.purity import pure
from ensue.commands.refusals import Rejected
from ensue.commands.streams import Replayed, Snapshot
from ensue.events import publish
from ensue.events.publish import Draft, Publisher
from ensue.jobs.context import current_run
from ensue.jobs.effects import Effect
from ensue.jobs.options import HandlerOptions
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.jobs.serial import YIELDING
from ensue.messages import Command, Event
from ensue.methods import Method
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction


class Decision(NamedTuple):
    events: list[Event]
    drafts: list[Draft]
    snapshots: list[Snapshot]
    after: Replayed


class Decider(CommandHandler):
    """Sent commands run in order for each aggregate, and many aggregates share a transaction."""

    kind = "aggregate"
    has_versions = True

    def __init__(
        self,
        aggregate: Registered,
        method: Method[Command],
        cls: type[Command],
        options: HandlerOptions,
        database: Database,
        publisher: Publisher,
    ) -> None:
        super().__init__(method.bound, cls, options | {"serial_by": aggregate.key})
        self.aggregate, self._database, self._publisher = aggregate, database, publisher
        self.controls.share_line(YIELDING, aggregate.name)
        self.call = self._run

    def decide(self, stream: str, now: Replayed, command: Command) -> Decision:
        with pure(self._database):
            events = self.aggregate.decide(now.state, command)
            # An event that cannot be applied would make the stream unreadable for ever.
            state = self.aggregate.evolve(now.state, events)
        drafts = [
            draft._replace(stream=stream, version=version)
            for version, draft in enumerate(self._publisher.draft(events), now.version + 1)
        ]
        after = Replayed(state, now.version + len(events), now.since_snapshot + len(events))
        snapshots = streams.snapshot_if_due(self.aggregate, stream, after)
        return Decision(events, drafts, snapshots, after)

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        keyed = [run for run in runs if run.serial_key]
        wanted = [(run.handler.aggregate, _line(run)) for run in keyed]  # type: ignore[attr-defined]
        pages = streams.first_pages(tx, wanted) if keyed else ()
        CommandHandler.load(tx, runs)  # second, or a twin's events could show without its receipt
        for run, page in zip(keyed, pages, strict=True):
            run.loaded.page = page

    def _run(self, command: Command) -> None:
        run = current_run.get()
        assert run is not None
        loaded, stream = run.loaded, self.aggregate.stream_of(command)
        # It may have been lined up by code that had another key=, or no aggregate at all.
        page, loaded.page = loaded.page if _line(run) == stream else None, None
        try:
            now = streams.replay(self._database, self.aggregate, stream, page)
        except NewerVersion as error:
            raise Snooze(30, str(error)) from None
        loaded.stream, loaded.version = stream, now.version
        if (expected := loaded.header.expected) not in (None, now.version):
            raise Rejected(f"{stream} is at version {now.version}, not {expected}.")
        decision = self.decide(stream, now, command)
        self._publisher.dispatch(decision.events)
        events: list[Effect] = [(_append, draft) for draft in decision.drafts]
        snapshots: list[Effect] = [(streams.save, each) for each in decision.snapshots]
        run.effects = [*run.effects, *events, *snapshots]

    @staticmethod
    def outdated(tx: Transaction, runs: Sequence[Run]) -> Collection[Run]:
        """Also those whose stream has been added to meanwhile, or will be by one before them."""
        heads = streams.heads(tx, list({run.loaded.stream for run in runs}))
        current = [run for run in runs if heads.pop(run.loaded.stream, -1) == run.loaded.version]
        return {*runs}.difference(current).union(CommandHandler.outdated(tx, current))


def _append(tx: Transaction, drafts: list[Draft]) -> None:
    """A caller's open transaction may have added to one of these streams."""
    with tx.dialect.impatient(tx):
        publish.store(tx, drafts)


def _line(run: Run) -> str:
    return (run.serial_key or "").removeprefix(YIELDING)
