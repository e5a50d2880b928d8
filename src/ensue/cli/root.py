"""The commands, put together."""

from typing import Annotated

import typer

from ensue.cli import (
    dashboard,
    events,
    flow,
    hooks,
    housekeeping,
    jobs,
    migrate,
    projections,
    queues,
    sagas,
    schedules,
    status,
    subscriptions,
    wordpress,
    worker,
)

cli = typer.Typer(
    help="Typed events, background jobs and sagas, in the database you already have.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would double the time that help takes
    context_settings={"help_option_names": ["-h", "--help"]},
)
cli.command()(worker.worker)
cli.command()(status.status)
cli.command()(dashboard.dashboard)
cli.command("map")(flow.flow_map)
cli.command()(flow.trace)
cli.command()(hooks.hooks)
cli.command()(migrate.migrate)
cli.command()(housekeeping.clean)
cli.command()(housekeeping.doctor)
cli.add_typer(jobs.cli, name="jobs")
cli.add_typer(queues.cli, name="queues")
cli.add_typer(schedules.cli, name="schedules")
cli.add_typer(events.cli, name="events")
cli.add_typer(subscriptions.cli, name="subscriptions")
cli.add_typer(sagas.cli, name="sagas")
cli.add_typer(projections.cli, name="projections")
cli.add_typer(wordpress.cli, name="wordpress")


@cli.callback()
def _choose_app(
    context: typer.Context,
    app: Annotated[
        str | None,
        typer.Option(
            metavar="MODULE[:NAME]",
            help="Your app, as in shop:app. By default $ENSUE_APP, or app under [tool.ensue] in "
            "pyproject.toml. It may also follow the command.",
        ),
    ] = None,
) -> None:
    context.obj = app


def run(arguments: list[str]) -> None:
    # Calling `cli` itself would install Typer's own way of printing errors.
    typer.main.get_command(cli).main(_app_first(arguments), prog_name="ensue")


def _app_first(arguments: list[str]) -> list[str]:
    """Moves --app ahead of the command, so that no command has to declare it."""
    ahead: list[str] = []
    rest: list[str] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--app":
            if (value := next(remaining, None)) is None:
                return [argument]  # which the parser refuses by name
            ahead += [argument, value]
        else:
            (ahead if argument.startswith("--app=") else rest).append(argument)
    return ahead + rest
