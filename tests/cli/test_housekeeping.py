"""`ensue events`, `subscriptions`, `clean` and `doctor`."""

import json

import pytest

pytestmark = pytest.mark.only("sqlite")

SHOP = """
    import ensue
    app = ensue.App(retention=ensue.Retention(cancelled=0))

    class Paid(ensue.Event):
        order: str

    class Lost(ensue.Event): ...

    @app.subscriber(queue="far")
    def ship(event: Paid): ...
"""


@pytest.fixture
def shop(project):
    """Two deliveries wait, and event 3 is unrouted."""
    shop = project.write(SHOP)
    shop.app.publish_many([shop.Paid(order="A\x1b[2J"), shop.Paid(order="B")])
    shop.app.drain(queues="default")
    shop.app.publish(shop.Lost())
    return shop


def test_events_are_listed_and_shown(project, shop):
    listed = project.run("events").stdout
    assert [row.split()[1] for row in listed.splitlines()] == ["Name", "Lost", "Paid", "Paid"]
    assert "unrouted" in listed
    assert "\x1b" not in listed
    (older,) = json.loads(project.run("events", "--name", "Paid", "--before", 2, "--json").stdout)
    assert (older["id"], older["data"]) == (1, {"order": "A\x1b[2J"})
    assert '{"order": "B"}' in project.run("events", "show", 2).stdout


def test_a_subscription_is_removed_after_asking_and_its_jobs_are_cleaned(project, shop):
    assert project.run("subscriptions").stdout.splitlines()[1].split()[:3] == [
        "ship",
        "Paid",
        "far",
    ]
    refused = project.run("subscriptions", "remove", "ship", input="n\n")
    assert (refused.returncode, "cancel 2 waiting jobs?" in refused.stderr) == (1, True)
    assert "cancelled 2 jobs" in project.run("subscriptions", "remove", "ship", "--yes").stdout
    assert shop.app.subscriptions.list() == []

    assert json.loads(project.run("clean", "--json").stdout)["cancelled"] == 2
    project.module = None
    assert "needs your app" in project.run("clean").stderr


def test_doctors_exit_code_is_that_of_its_worst_finding(project, shop):
    assert project.run("doctor", "--skip", "Workers").returncode == 0
    warned = project.run("doctor")
    assert (warned.returncode, "No worker is running" in warned.stdout) == (3, True)
    failed = project.run("doctor", "--patience", 0, "--json")
    assert failed.returncode == 4
    assert json.loads(failed.stdout)[0].keys() == {"level", "check", "message", "cure"}
