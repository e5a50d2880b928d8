"""`ensue schedules`."""

import json

import pytest

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def shop(project):
    shop = project.write("""
        import ensue
        app = ensue.App()

        @app.task(cron="0 3 * * *", timezone="Europe/Paris")
        def nightly(): ...
    """)
    shop.app.schedules.set("extra", shop.nightly, every=600)
    return shop


def test_listing_and_showing(project, shop):
    listed = project.run("schedules").stdout
    assert "0 3 * * * (Europe/Paris)" in listed and "every 0:10:00" in listed
    shown = json.loads(project.run("schedules", "show", "nightly", "--next", 3, "--json").stdout)
    assert (shown["state"], len(shown["upcoming"])) == ("active", 3)


def test_changing(project, shop):
    assert project.run("schedules", "pause", "extra").stdout == "extra is paused.\n"
    assert "next runs at" in project.run("schedules", "resume", "extra").stdout
    assert [project.run("schedules", "run", "extra").returncode for _ in range(2)] == [0, 1]
    assert project.run("schedules", "remove", "extra").returncode == 0
    refused = project.run("schedules", "remove", "nightly")
    assert refused.returncode and "pause it" in refused.stderr
    assert [each.name for each in shop.app.schedules.list()] == ["nightly"]
    assert shop.app.jobs.count() == 1
