"""`app.flow_map()` and `ensue map`."""

import json
import shlex

import pytest

from ensue import App, ConfigurationError, Event, NotFound
from ensue.flow.formats import FORMATS

pytestmark = pytest.mark.only("sqlite")

TRAVEL = """
    from __future__ import annotations
    import ensue
    from ensue import Command, CommandFailed, Event, decides, handles, starts

    app = ensue.App("sqlite:///missing/folder/none.db")
    print("noise")

    @app.command
    def reserve(command: Reserve) -> list[Reserved | Full]: ...

    class TripEvent(Event): ...
    class Requested(TripEvent): ...
    class Reserved(TripEvent): ...
    class Expired(TripEvent): ...
    class Full(Event): ...
    class Ping(Event): ...
    class Reserve(Command): ...
    class Cancel(Command): ...
    class Refund(Command): ...
    class Charge(Command): ...

    @app.listener
    def vet(event: Requested): ...

    @app.subscriber(aliases=["old"])
    def audit(event: TripEvent): ...

    @app.subscriber
    def pong(event: Ping) -> Ping | None: ...

    @app.task
    def nightly() -> Requested: ...

    @app.task
    def quiet() -> int: ...

    @app.aggregate(key=str)
    class Account(ensue.Aggregate):
        @decides
        def move(self, command: Charge | Refund) -> None: ...

    @app.projection
    class Rooms(ensue.Projection):
        @handles
        def reserved(self, event: Reserved, tx): ...

    @app.saga(key=str)
    class Trip(ensue.Saga):
        @starts
        def requested(self, event: Requested) -> Reserve:
            self.on_abort(Cancel())
            self.remind()
            return Reserve()

        def remind(self):
            expiry = Expired()
            self.timeout(expiry, after=60)

        @handles
        def reserved(self, event: Reserved):
            self.cancel_timeout(Expired)
            self.on_abort(Refund())
            return [Charge() for _ in range(2)]

        @handles
        def failed(self, event: Expired | CommandFailed) -> None:
            self.abort(str(isinstance(event, Expired)))
"""


@pytest.fixture
def travel(project):
    return project.write(TRAVEL)


def test_every_kind_of_handler_is_mapped_without_a_database(travel):
    flow = travel.app.flow_map()
    names = {node.id: node.name for node in flow.nodes}
    assert {f"{names[e.source]} {e.kind} {names[e.target]}" for e in flow.edges} == {
        "nightly emits Requested",
        "Requested handles vet",
        *(f"{event} handles audit" for event in ("TripEvent", "Requested", "Reserved")),
        "Requested handles Trip.requested",
        "Trip.requested emits Reserve",
        "Trip.requested compensation Cancel",
        "Trip.requested timeout Expired",
        "Reserve handles reserve",
        "reserve emits Reserved",
        "reserve emits Full",
        "Reserved handles Rooms",
        "Reserved handles Trip.reserved",
        "Trip.reserved compensation Refund",
        "Trip.reserved emits Charge",
        "Charge handles Account.move.Charge",
        "Refund handles Account.move.Refund",
        "Expired handles Trip.failed",
        "Reserve failure Trip.failed",
        "Charge failure Trip.failed",
        "Ping handles pong",
        "pong emits Ping",
    }
    assert "quiet" not in names.values()
    assert (flow.unhandled_events, flow.unhandled_commands) == (["event:Full"], ["command:Cancel"])
    assert flow.cycles == [["event:Ping", "subscriber:pong", "event:Ping"]]


def test_the_map_of_one_event_holds_only_what_it_leads_to(travel):
    flow = travel.app.flow_map(travel.Expired)
    assert [node.name for node in flow.nodes] == ["Expired", "Trip.failed"]
    assert (flow.cycles, flow.unhandled_events) == ([], [])
    assert travel.app.flow_map(" expired ") == flow
    with pytest.raises(NotFound, match="Expired"):
        travel.app.flow_map("Expird")
    with pytest.raises(ConfigurationError):
        travel.app.flow_map(3)


def test_names_stay_text_in_every_format():
    class Odd(Event, name='a|b"<i>*_`[x]'): ...

    def sly(event: Odd): ...

    sly.__qualname__ = "end\n\x1b[2J"
    app = App()
    app.listener(sly)
    app.listener(lambda event: None, on=Odd)
    app.listener(lambda event: None, on=Event)
    text = {name: render(app.flow_map()) for name, render in FORMATS.items()}

    assert not any("\x1b" in each for each in text.values())
    assert "<lambda> (2)" in text["table"]
    assert r'| a\|b"\<i\>\*\_\`\[x\] |' in text["markdown"]
    assert '(["a#124;b#34;#60;i#62;#42;#95;#96;#91;x#93;"])' in text["mermaid"]
    assert Odd.__ensue__.name in [node["name"] for node in json.loads(text["json"])["nodes"]]


def test_the_command_prints_the_same_map_in_every_process(project, travel):
    flow = travel.app.flow_map()
    shown = project.run("map", env={"PYTHONHASHSEED": "1"}).stdout
    assert shown == FORMATS["table"](flow)
    assert shown.splitlines()[-3:] == [
        "Nobody handles the event Full.",
        "The command Cancel has no handler.",
        "Cycle: Ping → pong → Ping",
    ]
    assert json.loads(project.run("map", "Ping", "--json").stdout)["cycles"] == flow.cycles
    assert "mermaid" in project.run("map", "--format", "png").stderr


def test_check_fails_on_a_stale_map_and_its_advice_works(project, travel):
    file = project.directory / "the flow.md"
    assert "Write it with" in project.run("map", "--check", file).stderr
    file.write_bytes(b"\xff old")
    stale = project.run("map", "--check", file)
    assert stale.returncode == 1
    project.run(*shlex.split(stale.stderr.partition("Refresh it with: ensue")[2]))

    assert file.read_text("utf-8") == FORMATS["markdown"](travel.app.flow_map())
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert project.run("map", "--check", file).returncode == 0
