"""Options that are blank, listed with commas, or left to their default."""

import json

import pytest

pytestmark = pytest.mark.only("sqlite")

APP = """
    import sys
    import ensue
    from ensue.worker import supervisor
    app = ensue.App()

    @app.task(timeout=%s)
    def note(): ...

    # A grace period takes minutes to see by its effects.
    make = supervisor.Supervisor.__init__
    def announce(self, core, load, settings, *rest):
        print("grace", settings.grace)
        make(self, core, load, settings, *rest)
    if "--burst" in sys.argv:
        supervisor.Supervisor.__init__ = announce
"""


@pytest.mark.parametrize("option", ["--search", "--group"])
def test_a_blank_filter_is_refused(project, option):
    shop = project.write(APP % 60)
    shop.note.enqueue()
    refused = project.run("jobs", "delete", "--state", "ready", option, " ", "-y")
    assert (f"{option} is blank" in refused.stderr, shop.app.jobs.count()) == (True, 1)


def test_groups_may_be_listed_with_commas(project):
    shop = project.write(APP % 60)
    for group in ("eu", "us", "asia"):
        shop.note.using(group=group).enqueue()
    listed = json.loads(project.run("jobs", "--group", "eu, us", "--json").stdout)
    assert [job["group"] for job in listed] == ["us", "eu"]


@pytest.mark.parametrize(("timeout", "grace"), [(600, 600), (None, 86_400)])
def test_a_burst_lets_its_longest_job_finish(project, timeout, grace):
    project.write(APP % timeout)
    assert float(project.run("worker", "--burst").stdout.split()[1]) == grace
