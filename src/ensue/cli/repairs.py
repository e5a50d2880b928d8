"""`ensue jobs retry`, `cancel` and `delete`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from ensue.cli import output
from ensue.cli.filters import with_filters
from ensue.cli.options import Json, Several, Yes, confirm, open_app, read_id, split
from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.wording import counted

if TYPE_CHECKING:
    from ensue.app import App
    from ensue.jobs.filters import Filters
    from ensue.jobs.records import Job
    from ensue.jobs.repairs import Action

PURPOSES: "dict[Action, str]" = {
    "retry": "Run jobs again. Filters choose dead letters, unless --state says otherwise.",
    "cancel": "Cancel jobs. Filters choose unfinished ones, unless --state says otherwise.",
    "delete": "Delete jobs and their logs. Filters choose history, unless --state says otherwise.",
}

Ids = Annotated[Several, typer.Argument(metavar="[ID]...")]


def command(action: "Action") -> Callable[..., None]:
    @with_filters
    def repair(
        context: typer.Context,
        filters: "Filters",
        ids: Ids = None,
        yes: Yes = False,
        json: Json = False,
    ) -> None:
        _change(context, action, ids, filters, yes, json)

    return repair


def _change(
    context: typer.Context,
    action: "Action",
    ids: Several,
    filters: "Filters",
    yes: bool,
    json: bool,
) -> None:
    from ensue.jobs.repairs import REPAIRS

    # An empty shell variable must not come to mean every job.
    if bool(ids) == any(value is not None for value in filters.values()):
        options = ", ".join(f"--{name.removesuffix('_id')}" for name in filters)
        raise ConfigurationError(f"Give either job ids or filters ({options}).")
    app, done = open_app(context), REPAIRS[action].done
    if ids:
        chosen = list(dict.fromkeys(map(read_id, split(ids) or ())))
        changed = sum(_change_one(app, action, job_id, quietly=json) for job_id in chosen)
    else:
        chosen = app.jobs.choose(action, **filters)
        if chosen and not yes:
            confirm(f"{action.title()} {counted(len(chosen), 'job')}?")
        changed = app.jobs.change(action, chosen)
    if json:
        output.as_json({"chosen": len(chosen), done: changed})
    elif not ids:
        rest = f" {len(chosen) - changed:,} could not be {done}." * (changed < len(chosen))
        output.say(f"{done.title()} {counted(changed, 'job')}.{rest}")
    if changed < len(chosen):
        raise typer.Exit(1)


def _change_one(app: "App", action: "Action", job_id: int, *, quietly: bool) -> bool:
    try:
        job: Job | None = getattr(app.jobs, action)(job_id)
    except (NotFound, InvalidState) as error:
        output.complain(error)
        return False
    state = job.state if job else "deleted"
    if not quietly:
        output.say(f"Job {job_id} is {state}{', and is asked to stop' * (state == 'running')}.")
    return True
