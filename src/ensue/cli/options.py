"""What the commands share: options, groups and the way to the app."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from typer.core import TyperGroup

from ensue.cli.target import Target
from ensue.cli.text import line
from ensue.errors import ConfigurationError, NotFound
from ensue.spoken import Role, duration, moment
from ensue.wording import suggestions

if TYPE_CHECKING:
    from ensue.app import App
    from ensue.jobs.core import Core
    from ensue.jobs.handler import Handler

T = TypeVar("T")

Several = list[str] | None
Name = Annotated[str, typer.Argument(metavar="NAME")]
Id = Annotated[str, typer.Argument(metavar="ID")]
Limit = Annotated[int, typer.Option(min=1, help="At most this many.")]
Before = Annotated[str | None, typer.Option(metavar="ID", help="Older than this one.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def _parser(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Typer names the option only for an error of its own kind."""

    def parser(given: str) -> T:
        try:
            return parse(given)
        except ConfigurationError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def duration_option(help: str) -> Any:
    return typer.Option(parser=_parser(duration), metavar="DURATION", help=help)


def time_option(role: Role, help: str) -> Any:
    return typer.Option(parser=_parser(partial(moment, role=role)), metavar="TIME", help=help)


def split(values: Several) -> list[str] | None:
    """An option may be repeated, or list its values with commas."""
    return [part.strip() for value in values for part in value.split(",")] if values else None


def open_app(context: typer.Context, *, create: bool = False) -> "App":
    """For a command that needs no handlers."""
    app = Target.find(context.obj).app_or_database(create=create)
    return context.with_resource(closing(app))


def own_app(context: typer.Context) -> "App":
    """For a command that needs the app's handlers or settings."""
    return context.with_resource(closing(Target.find(context.obj).app()))


def handler_named(core: "Core", name: str) -> "Handler":
    if handler := core.handlers.get(name.strip()):
        return handler
    others = suggestions(name.lower(), core.handlers)
    raise NotFound(f"The app has no handler named {name!r}. It has: {others}.")


def read_id(given: str, what: str = "job") -> int:
    from ensue.jobs.filters import check_id

    return check_id(given, what)


def confirm(question: str) -> None:
    try:
        agreed = typer.confirm(line(question), err=True)
    except typer.Abort:
        typer.echo(err=True)
        agreed = False
    if not agreed:
        raise ConfigurationError("Nothing was changed. To go ahead unasked, pass --yes.")


class ListsByDefault(TyperGroup):
    """`ensue jobs --state dead` means `ensue jobs list --state dead`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        bare = not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names)
        return super().parse_args(ctx, ["list", *args] if bare else args)
