"""Which jobs a worker takes, and the hooks that it fires."""

from functools import partial

import pytest

from ensue import Retry


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"names": "a"}, "a- aeu aus"),
        ({"groups": ["eu"]}, "aeu beu"),
        ({"groups": []}, ""),
        ({"exclude_groups": "eu"}, "a- aus b- bus"),
        ({"names": ["b"], "groups": ["eu", "us"], "exclude_groups": ["us"]}, "beu"),
    ],
)
def test_filters(app, options, expected):
    seen = []
    for name, limit in (("a", None), ("b", 1)):
        task = app.task(name=name, concurrency=limit)(lambda word: seen.append(word))
        for group in ("us", None, "eu"):
            task.using(group=group).enqueue(name + (group or "-"))
    app.drain(**options)
    assert sorted(seen) == expected.split()


def test_batch_size_bounds_each_claim(app, engine):
    sql = "SELECT COUNT(*) FROM ensue_jobs WHERE state = 'running' GROUP BY claim"
    sizes = []

    @app.task
    def look() -> None:
        with engine.connect() as connection:
            sizes.extend(connection.exec_driver_sql(sql).scalars())

    look.enqueue_many([()] * 20)
    assert app.drain(batch_size=2, concurrency=4) == 20
    assert max(sizes) == 2


def test_lifecycle_hooks_see_each_change_and_cannot_break_it(app):
    seen = []

    def watch(hook, *arguments):
        seen.append((hook, *arguments))
        raise RuntimeError

    for hook in ("stored", "started", "succeeded", "failed", "cancelled"):
        app.hooks.add_action(f"ensue_job_{hook}", partial(watch, hook))
    for hook in ("begun", "ended"):
        app.hooks.add_action(f"ensue_run_{hook}", partial(watch, hook))
    divide = app.task(name="divide", retry=Retry(times=1, delay=0))(lambda n: 1 / n)
    good, bad, unwanted = divide.enqueue(1), *divide.enqueue_many([(0,), (2,)])
    app.jobs.cancel(unwanted.id)
    app.drain()

    def story(job):
        return " ".join(call[0] for call in seen if call[1] == job.id)

    assert story(good) == "stored started succeeded"
    assert story(bad) == "stored started failed started failed"
    assert story(unwanted) == "stored cancelled"
    assert [call[-1] for call in seen if call[0] == "failed"] == [False, True]
    assert (seen[4][0], seen[-1][0], seen[-1][-1]) == ("begun", "ended", 3)


def test_drain_ends_beside_many_lanes_that_it_does_not_serve(app):
    task = app.task(name="task")(lambda: None)
    with app.transaction():
        for n in range(120):
            task.using(queue=f"q{n}").enqueue()
    assert app.drain(queues=["q5", "q99"]) == 2
