"""A claim finds its jobs among others' without reading those."""

import pytest

import ensue
from ensue.jobs import lanes
from ensue.jobs.claim import Claimer, Room
from ensue.jobs.lanes import Scope
from ensue.jobs.run import Claim

ROOM = Room(free_slots=8, seconds=0, jobs=8, size=2**20, costs={}, holds_nothing=True)


def claim(app, claimer):
    runs = app._database.run(lambda tx: claimer.claim(tx, Claim(1, 1, "test", 1, 0), ROOM))
    return [run.id for run in runs]


@pytest.fixture
def hopped(app, monkeypatch):
    """Every lane that a survey comes across."""
    dialect, seen = app._database.pool.dialect, []
    distinct = dialect.distinct

    def noting(*args, **kwargs):
        seen.extend(page := distinct(*args, **kwargs))
        return page

    monkeypatch.setattr(dialect, "distinct", noting)
    return seen


def test_a_survey_passes_over_runs_of_unknown_names(app, url, hopped):
    other = ensue.App(url)
    with other.transaction():
        for name in (f"{start}{number}" for start in "acz" for number in range(80)):
            other.task(lambda: None, name=name).enqueue()
    other.close()
    # Among them, before, after, and with names that begin like others.
    names = ["b", "b.x", "c", "c7.x", "d", "é"]
    jobs = [app.task(lambda: None, name=name).using(queue=name).enqueue().id for name in names]
    assert sorted(claim(app, Claimer(app._core, Scope(), 8))) == jobs
    assert not any(lane.startswith("a") for lane in hopped)
    assert len(hopped) < 160


@pytest.mark.only("postgresql")
def test_when_surveys_are_slow_an_emptied_lane_shows_a_new_job_without_one(
    app, hopped, monkeypatch
):
    monkeypatch.setattr(lanes, "_CHEAP_SURVEY", 0)
    task, claimer = app.task(lambda: None, name="task"), Claimer(app._core, Scope(), 8)
    first = task.enqueue()
    assert claim(app, claimer) == [first.id]
    claimer.lanes.expire()
    assert claim(app, claimer) == []

    claimer.lanes._fresh_until = float("inf")
    hopped.clear()
    usual, urgent = task.enqueue(), task.using(priority=1).enqueue()
    assert (claim(app, claimer), hopped) == ([usual.id], [])
    claimer.lanes.expire()
    assert claim(app, claimer) == [urgent.id]
