"""`ensue queues`."""

import json

import pytest


@pytest.mark.only("sqlite")
def test_pausing_and_resuming(app, project):
    app.migrate()
    assert project.run("queues").stdout == "Every queue is empty.\n"
    assert project.run("queues", "pause", "mail").stdout == "Paused mail.\n"
    assert "mail (paused)" in project.run("status").stdout
    assert [queue["paused"] for queue in json.loads(project.run("queues", "--json").stdout)] == [
        True
    ]
    assert project.run("queues", "resume", "mail").stdout == "Resumed mail.\n"
    assert project.run("queues", "resume", "mail").stdout == "mail was not paused.\n"
