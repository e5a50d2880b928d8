"""Deciding a command against a stream, for `execute` and for a worker alike."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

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


class Decider(CommandHandler):
    """Sent commands run in order for each aggregate, and many aggregates share a transaction."""

    kind = "aggregate"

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

    def decide(self, stream: str, now: Replayed, command: Command, tx: object = None) -> Decision:
        with pure(self._database):
            events = self.aggregate.decide(now.state, command)
            # An event that cannot be applied would make the stream unreadable for ever.
            state = self.aggregate.evolve(now.state, events)
        drafts = [
            draft._replace(stream=stream, version=version)
            for version, draft in enumerate(self._publisher.vet(events, tx=tx), now.version + 1)
        ]
        after = Replayed(state, now.version + len(events), now.since_snapshot + len(events))
        return Decision(events, drafts, streams.snapshot_if_due(self.aggregate, stream, after))

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        CommandHandler.load(tx, runs)
        keyed = [run for run in runs if run.serial_key]
        wanted = [(run.handler.aggregate, _stream(run)) for run in keyed]  # type: ignore[attr-defined]
        for run, page in zip(keyed, streams.first_pages(tx, wanted) if keyed else (), strict=True):
            run.loaded.stream = page

    def _run(self, command: Command) -> None:
        run = current_run.get()
        assert run is not None
        now = streams.replay(self._database, self.aggregate, _stream(run), run.loaded.stream)
        run.loaded.stream, run.loaded.version = None, now.version
        if (expected := run.loaded.header.expected) not in (None, now.version):
            raise Rejected(f"{_stream(run)} is at version {now.version}, not {expected}.")
        decision = self.decide(_stream(run), now, command)
        events: list[Effect] = [(publish.store, draft) for draft in decision.drafts]
        snapshots: list[Effect] = [(streams.save, each) for each in decision.snapshots]
        run.effects = [*run.effects, *events, *snapshots]

    @staticmethod
    def outdated(tx: Transaction, runs: Sequence[Run]) -> Collection[Run]:
        """Also those whose stream `execute` has added to meanwhile."""
        heads = streams.heads(tx, [_stream(run) for run in runs])
        overtaken = {run for run in runs if heads[_stream(run)] != run.loaded.version}
        return {*overtaken, *CommandHandler.outdated(tx, [r for r in runs if r not in overtaken])}


def _stream(run: Run) -> str:
    return (run.serial_key or "").removeprefix(YIELDING)
