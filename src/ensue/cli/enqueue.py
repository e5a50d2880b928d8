"""`ensue jobs enqueue`."""

from datetime import datetime
from inspect import BoundArguments
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ensue.cli import output
from ensue.cli.options import Json, Name, duration_option, handler_named, own_app, time_option
from ensue.errors import ConfigurationError, InvalidPayload

if TYPE_CHECKING:
    from ensue.jobs.task import TaskHandler

Text = str | None


def enqueue(
    context: typer.Context,
    name: Name,
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", show_default=False)] = "{}",
    delay: Annotated[float | None, duration_option("Run it after this long.")] = None,
    at: Annotated[datetime | None, time_option("at", "Run it then.")] = None,
    queue: Annotated[Text, typer.Option(metavar="NAME", help="By default, the task's.")] = None,
    priority: Annotated[int | None, typer.Option(help="Higher goes first.")] = None,
    group: Annotated[Text, typer.Option(metavar="NAME", help="By default, the task's.")] = None,
    unique: Annotated[Text, typer.Option(metavar="KEY", help="Unless a job has this key.")] = None,
    serial: Annotated[Text, typer.Option(metavar="KEY", help="After jobs with this key.")] = None,
    json: Json = False,
) -> None:
    """Add a job for a task. Its arguments are a JSON object by name, or an array by position."""
    from ensue.jobs.task import Enqueuer, TaskHandler

    core = own_app(context)._core
    handler = handler_named(core, name)
    if not isinstance(handler, TaskHandler):
        raise ConfigurationError(
            f"{handler.name} is a {handler.kind}. Only a task can be enqueued."
        )
    given = {"delay": delay, "at": at, "queue": queue, "priority": priority, "group": group}
    given |= {"unique": unique, "serial": serial}
    options: Any = {option: value for option, value in given.items() if value is not None}
    call = _typed_call(handler, arguments)
    job = Enqueuer[...](handler, lambda: core, options).enqueue(*call.args, **call.kwargs)
    said = f"Enqueued job {job.id}."
    if job.duplicate:
        said = f"Nothing was added: job {job.id} already has that unique key."
    output.result(job, said, json=json)


def _typed_call(handler: "TaskHandler", text: str) -> BoundArguments:
    from msgspec import DecodeError, Raw, json

    from ensue.signatures import signature_of

    signature = signature_of(handler.fn)
    try:
        # Raw, so that a number reaches a Decimal parameter with its digits intact.
        values = json.decode(text, type=list[Raw] | dict[str, Raw])
        call = signature.bind(*values) if isinstance(values, list) else signature.bind(**values)
    except (DecodeError, TypeError, UnicodeError, RecursionError) as error:
        raise InvalidPayload(
            f"Cannot read the arguments of {handler.name}: {error}. Give a JSON object or array "
            f"of: {', '.join(signature.parameters) or 'nothing'}."
        ) from None
    call.arguments.update(handler.describe(json.encode(call.arguments).decode()))
    return call
