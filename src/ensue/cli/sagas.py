"""`ensue sagas`."""

from contextlib import suppress
from json import JSONDecodeError, loads
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensue.cli import output
from ensue.cli.options import Before, Json, Limit, ListsByDefault, Yes, confirm, open_app, read_id
from ensue.errors import NotFound

if TYPE_CHECKING:
    from ensue.sagas.namespace import SagaRecord, Sagas

cli = typer.Typer(cls=ListsByDefault, help="List, inspect, resume and abort sagas.")

Name = Annotated[str, typer.Argument(metavar="SAGA")]
Key = Annotated[str, typer.Argument(metavar="KEY", help="A JSON list, if it has several parts.")]

_BY = "from the command line"


@cli.command("list")
def list_sagas(
    context: typer.Context,
    name: Annotated[str | None, typer.Option(help="Only instances of this saga.")] = None,
    status: Annotated[
        str | None, typer.Option(help="waiting, running, finished, compensating, aborted or stuck.")
    ] = None,
    limit: Limit = 100,
    before: Before = None,
    json: Json = False,
) -> None:
    """List instances, the newest first. This is the default."""
    older_than = None if before is None else read_id(before, "saga")
    found: list[SagaRecord[Any]]
    found = open_app(context).sagas.list(name, status=status, limit=limit + 1, before=older_than)
    page = found[:limit]
    output.listing(
        page,
        ("Saga", "Key", "Status", "Updated", "Stuck on job", "Reason"),
        ((s.name, s.key, s.status, s.updated_at, s.stuck_on, s.reason) for s in page),
        empty="No sagas match.",
        json=json,
        more=f"--before {page[-1].id}" if found[limit:] else None,
    )


@cli.command()
def show(context: typer.Context, name: Name, key: Key, json: Json = False) -> None:
    """Show one instance, with its history."""
    sagas = open_app(context).sagas
    saga = _find(sagas, name, key)
    values, history = output.values_of(saga), sagas.history(name, saga.key)
    if json:
        output.as_json(values | {"history": history})
        return
    output.fields({field: value for field, value in values.items() if value not in ([], {})})
    output.say("")
    for entry in history:
        job = f" (job {entry.job_id})" if entry.job_id else ""
        output.entry(f"{output.moment(entry.time)}  {entry.kind:<12}  {entry.message}{job}")


@cli.command()
def resume(context: typer.Context, name: Name, key: Key, json: Json = False) -> None:
    """Retry the step or compensation that an instance is stuck on."""
    sagas = open_app(context).sagas
    _report(sagas.resume(name, _find(sagas, name, key).key, by=_BY), json)


@cli.command()
def abort(
    context: typer.Context,
    name: Name,
    key: Key,
    reason: Annotated[str, typer.Option(help="Kept with the instance.")] = "",
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Undo an instance. If it is stuck on a compensation, give that one up."""
    sagas = open_app(context).sagas
    saga = _find(sagas, name, key)
    if saga.stuck_on in saga.waiting_for and not yes:
        confirm(f"Give up the compensation in job {saga.stuck_on}, and leave its step done?")
    _report(sagas.abort(name, saga.key, reason, by=_BY), json)


def _find(sagas: "Sagas", name: str, key: str) -> "SagaRecord[Any]":
    """Tries the key as it was typed, and then as JSON or without the spaces around it."""
    try:
        return sagas.get(name, key)
    except NotFound:
        tidied: object = key.strip()
        with suppress(JSONDecodeError):
            tidied = loads(key)
        return sagas.get(name, tidied)


def _report(saga: "SagaRecord[Any]", json: bool) -> None:
    output.result(saga, f"{saga.name} {saga.key} is {saga.status}.", json=json)
