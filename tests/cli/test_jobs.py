"""`ensue jobs`."""

import json
import subprocess

import pytest

on_sqlite = pytest.mark.only("sqlite")

SHOP = """
    import logging
    from decimal import Decimal
    import ensue
    app = ensue.App()

    @app.task
    def pay(amount: Decimal) -> Decimal:
        return amount * 2

    @app.task(queue="mail", group="eu")
    def mail(to: str):
        logging.warning("Writing to %s", to)
        raise ensue.Permanent(f"no such address: {to}")
"""


@pytest.fixture
def shop(project):
    """Job 1 has succeeded, 2 and 3 are dead, and 4 is ready."""
    shop = project.write(SHOP)
    shop.pay.enqueue(shop.Decimal("9.90"))
    shop.mail.enqueue_many([("north",), ("south",)])
    shop.app.drain()
    shop.pay.enqueue(shop.Decimal(1))
    return shop


def states(shop):
    return [job.state for job in reversed(shop.app.jobs.list())]


def test_jobs_are_listed_shown_and_repaired(project, shop):
    heading, *rows = project.run("jobs").stdout.splitlines()
    assert heading.split()[:3] == ["Id", "Name", "State"]
    assert [row.split()[2] for row in rows] == ["ready", "dead", "dead", "succeeded"]

    job = json.loads(project.run("jobs", "show", 1, "--json").stdout)
    assert (job["args"], job["result"]) == ({"amount": "9.90"}, "19.80")

    assert project.run("jobs", "retry", 2).stdout == "Job 2 is ready.\n"
    cancelled = project.run("jobs", "cancel", "--state", "ready", input="y\n")
    assert cancelled.stdout.strip() == "Cancelled 2 jobs."
    assert states(shop) == ["succeeded", "cancelled", "dead", "cancelled"]


@on_sqlite
@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ("--state DEAD", [3, 2]),
        ("list --state ready,succeeded", [4, 1]),
        ("--name pay --state ready", [4]),
        ("--queue mail --search NORTH", [2]),
        ("--group eu --before 3", [2]),
        ("--limit 1", [4]),
        ("--since 1h --until tomorrow --name pay", [4, 1]),
        ("--until 2001-01-01", []),
    ],
)
def test_filters(project, shop, filters, ids):
    listed = json.loads(project.run("jobs", *filters.split(), "--json").stdout)
    assert [job["id"] for job in listed] == ids


@on_sqlite
def test_a_cut_list_says_how_to_go_on(project, shop):
    assert "--before 3" in project.run("jobs", "--limit", 2).stdout
    assert "--before" not in project.run("jobs", "--limit", 4).stdout


@on_sqlite
def test_the_log_has_the_handlers_lines_and_its_traceback(project, shop):
    shown = project.run("jobs", "log", 2).stdout
    assert "Writing to north" in shown
    assert "Traceback" in shown
    lines = json.loads(project.run("jobs", "log", 1, "--json").stdout)
    assert [line["kind"] for line in lines] == ["created", "started", "completed"]


@on_sqlite
@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
def test_a_bulk_change_needs_a_yes(project, shop, answer):
    result = project.run("jobs", "retry", "--queue", "mail", input=answer)
    assert result.returncode == 1
    assert "Retry 2 jobs?" in result.stderr
    assert "--yes" in result.stderr
    assert states(shop).count("dead") == 2


@on_sqlite
@pytest.mark.parametrize(
    ("command", "count"),
    [("retry --search a", 2), ("cancel --search a", 1), ("cancel --state dead,succeeded", 2)],
)
def test_a_bulk_change_touches_as_many_as_it_said(project, shop, command, count):
    before = states(shop)
    result = project.run("jobs", *command.split(), input="y\n")
    assert f" {count} job" in result.stderr
    assert sum(old != new for old, new in zip(before, states(shop), strict=True)) == count


@on_sqlite
def test_a_job_that_comes_to_match_after_the_question_is_left_alone(project, shop):
    pipes = dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with project._spawn(("jobs", "cancel", "--name", "pay"), None, **pipes) as process:
        assert process.stderr.read(13) == "Cancel 1 job?"
        shop.pay.enqueue(shop.Decimal(2))
        process.communicate("y\n", 60)
    assert states(shop)[3:] == ["cancelled", "ready"]


@on_sqlite
def test_yes_skips_the_question(project, shop):
    result = project.run("jobs", "retry", "--state", "dead", "--yes")
    assert (result.stdout, result.stderr) == ("Retried 2 jobs.\n", "")


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["cancel", "--yes"], "either job ids or filters"),
        (["cancel", "--yes", "--search", " "], "--search is blank"),
        (["cancel", "4", "--state", "dead"], "either job ids or filters"),
        (["--state", "dead", "cancel"], "unexpected extra argument"),
        (["cancel", "--yes", "--state", "failed"], "'failed' is not a state"),
        (["delete", "--yes", "--until", "01/02/2030"], "ambiguous"),
        (["delete", "--yes", "--since", "now", "--until", "1h"], "later than --until"),
        (["delete", "--yes", "--batch", ""], "An id is a whole number"),
        (["enqueue", "pya", "[1]"], "It has: pay"),
        (["enqueue", "pay"], "missing a required argument: 'amount'"),
        (["enqueue", "pay", "{amount: 1}"], "JSON object or array of: amount"),
        (["enqueue", "mail", "[7]"], "`str`"),
        (["enqueue", "pay", "[1]", "--at", "tomorrow", "--delay", "5"], "at="),
        (["run", "1"], "its state is succeeded"),
        (["show", "four"], "An id is a whole number"),
        (["log", "99"], "There is no job 99"),
    ],
)
def test_what_is_unclear_changes_nothing(project, shop, arguments, expected):
    result = project.run("jobs", *arguments)
    assert result.returncode != 0
    assert expected in result.stderr
    assert states(shop) == ["succeeded", "dead", "dead", "ready"]


@on_sqlite
def test_delete_spares_live_jobs_unless_they_are_named(project, shop):
    batch = shop.pay.enqueue_batch([(shop.Decimal(5),)] * 2)
    assert project.run("jobs", "delete", "--name", "pay", input="y\n").stdout.endswith("1 job.\n")
    result = project.run("jobs", "delete", "--batch", batch.id, "--state", "ready", "-y", "--json")
    assert json.loads(result.stdout) == {"chosen": 2, "deleted": 2}
    assert project.run("jobs", "delete", 2).stdout == "Job 2 is deleted.\n"
    assert [job.id for job in shop.app.jobs.list()] == [4, 3]


@on_sqlite
def test_enqueue_takes_typed_arguments_and_options(project, shop):
    options = "--queue q --priority -3 --group g --unique u --serial s --at 2099-01-01T09:00Z"
    result = project.run("jobs", "enqueue", "pay", '{"amount": 0.10}', *options.split(), "--json")
    job = shop.app.jobs.get(json.loads(result.stdout)["id"])
    assert (job.queue, job.priority, job.group, job.unique, job.serial) == ("q", -3, "g", "u", "s")
    assert (str(job.args["amount"]), str(job.run_at)) == ("0.10", "2099-01-01 09:00:00+00:00")
    twin = project.run("jobs", "enqueue", "pay", '["2"]', "--unique", "u")
    assert f"job {job.id} already has" in twin.stdout


def test_run_takes_only_its_own_job_and_ahead_of_any_worker(project, shop):
    job = shop.pay.using(delay=3600).enqueue(shop.Decimal(4))
    assert json.loads(project.run("jobs", "run", job.id, "--json").stdout)["result"] == "8"
    assert states(shop)[3] == "ready"

    with shop.app.worker() as worker:
        shop.app.jobs.wait(4, 30)
        failed = project.run("jobs", "run", 2)
        elsewhere = worker._running[0].attempts
    assert (failed.returncode, elsewhere) == (3, 1)  # which was job 4
    assert "no such address: north" in failed.stdout
    assert shop.app.jobs.get(2).attempts == 2


@on_sqlite
def test_run_does_not_jump_a_serial_line(project, shop):
    first, second = shop.pay.using(serial="k").enqueue_many([(shop.Decimal(1),)] * 2)
    result = project.run("jobs", "run", second.id)
    assert result.returncode == 1
    assert f"job {first.id} holds its key 'k'" in result.stderr


@on_sqlite
def test_one_refused_id_does_not_stop_the_others(project, shop):
    result = project.run("jobs", "retry", 1, 99, 3)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 2)
    assert states(shop) == ["succeeded", "dead", "ready", "ready"]


@on_sqlite
def test_stored_text_stays_text(project):
    shop = project.write(SHOP)
    shop.mail.using(queue="[/oops]").enqueue("[red]\x1b[2J\x9b\x07\r\u202e\nFORGED")
    outputs = [project.run("worker", "--burst").stderr]
    for command in ("jobs", "jobs show 1", "jobs log 1", "jobs --json", "jobs log 1 --json"):
        outputs.append(project.run(*command.split()).stdout)
    for output in outputs:
        assert "[red]" in output
        assert all(line.isprintable() for line in output.split("\n"))
        assert "\nFORGED" not in output
    assert "[/oops]" in project.run("status").stdout


@on_sqlite
def test_models_and_any_alphabet_can_be_shown(project):
    shop = project.write("""
        import ensue, pydantic
        app = ensue.App()

        class Address(pydantic.BaseModel):
            city: str

        @app.task
        def ship(to: Address): ...
    """)
    shop.ship.enqueue(shop.Address(city="東京"))
    assert json.loads(project.run("jobs", "--json").stdout)[0]["args"] == {"to": {"city": "東京"}}
    assert r"\u6771" in project.run("jobs", env={"PYTHONIOENCODING": "latin-1"}).stdout
