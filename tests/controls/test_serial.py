"""Serial keys."""

from dataclasses import dataclass

import pytest

from ensue import App, ConfigurationError, Event, InvalidPayload, Permanent, Retry


class Moved(Event):
    parcel: str
    step: int


@dataclass
class Order:
    shop: str


def test_a_key_is_shared_by_tasks_and_outranks_priority(app):
    seen = []
    tasks = [app.task(name=name)(lambda n: seen.append(n)) for name in "ab"]
    for n in range(10):
        tasks[n % 2].using(serial="k", priority=n).enqueue(n)
    app.drain(concurrency=4)
    assert seen == list(range(10))


@pytest.mark.pitfall("key-block")
def test_a_job_shows_the_future_one_that_blocks_it(t):
    task = t.app.task(name="task")(lambda: None)
    tomorrow = task.using(serial="k", delay=86_400).enqueue()
    today = task.using(serial="k").enqueue()
    task.using(serial="other").enqueue()
    assert t.drain() == 1
    job = t.app.jobs.get(today.id)
    assert (job.state, job.serial, job.blocked_by) == ("blocked", "k", tomorrow.id)
    t.advance(86_400)
    assert t.drain() == 2


@pytest.mark.parametrize("repair", ["retry", "cancel", "delete"])
def test_a_holder_keeps_its_key_through_retries_and_death(t, repair):
    seen = []

    @t.app.task(serial_by="key", retry=Retry(times=1, delay=60))
    def step(key: str, n: int) -> None:
        seen.append(n)
        if len(seen) <= 2:
            raise OSError

    holder, *_ = step.enqueue_many([("k", n) for n in range(3)])
    for _ in range(3):
        t.drain(raise_errors=False)
        t.advance(60)
    assert [job.state for job in t.jobs(step)] == ["dead", "blocked", "blocked"]
    getattr(t.app.jobs, repair)(holder.id)
    t.drain()
    assert seen == [0, 0, *[0] * (repair == "retry"), 1, 2]


def test_a_cancelled_job_that_is_retried_waits_for_the_holder(t):
    seen = []
    step = t.app.task(name="step", serial_by="key")(lambda key, n: seen.append(n))
    first = step.enqueue("k", 0)
    t.app.jobs.cancel(first.id)
    step.using(delay=60).enqueue("k", 1)
    step.enqueue("k", 2)
    t.drain()
    t.app.jobs.retry(first.id)
    assert t.drain() == 0
    t.advance(60)
    t.drain()
    assert seen == [1, 0, 2]


@pytest.mark.parametrize(
    ("by", "lines"),
    [
        ("region", 2),
        ("order.shop", 3),
        (("region", "order.shop"), 6),
        (lambda order: order.shop == "x", 2),
        (lambda _order, _region: 1, 1),
    ],
)
def test_a_key_goes_by_a_field_several_or_a_function(app, by, lines):
    @app.task(serial_by=by)
    def step(order: Order, region: int = 0) -> None:
        raise Permanent

    step.enqueue_many([(Order(shop), region) for shop in "xyz" for region in (0, 1)])
    step.enqueue(Order("x"))
    assert app.drain() == lines


@pytest.mark.only("sqlite")
def test_a_key_that_cannot_be_worked_out_is_refused(app):
    with pytest.raises(ConfigurationError, match="'shop', which its signature does not have"):
        app.task(name="a", serial_by="shop")(lambda n: None)
    with pytest.raises(InvalidPayload, match="ZeroDivisionError"):
        app.task(name="b", serial_by=lambda n: 1 / n)(lambda n: None).enqueue(0)
    assert app.jobs.count() == 0


def test_a_subscriber_keeps_each_keys_order_and_a_death_stops_only_its_key(app):
    seen = {parcel: [] for parcel in "abc"}

    @app.subscriber(serial_by="parcel")
    def track(event: Moved) -> None:
        seen[event.parcel].append(event.step)
        if (event.parcel, event.step) == ("c", 1):
            raise Permanent

    for step in range(6):
        app.publish_many([Moved(parcel=parcel, step=step) for parcel in seen], priority=step)
    app.drain(concurrency=4)
    assert seen == {"a": list(range(6)), "b": list(range(6)), "c": [0, 1]}


def test_a_delivery_whose_key_function_raises_dies_alone(app):
    app.subscriber(name="track", on=Moved, serial_by=lambda e: 1 / e.step)(lambda event: None)
    app.publish_many([Moved(parcel="a", step=step) for step in (0, 1)])
    assert app.drain() == 1
    assert "ZeroDivisionError" in app.jobs.list(state="dead")[0].error


@pytest.mark.parametrize("before", [{}, {"concurrency": 9}])
def test_serial_by_applies_to_jobs_that_were_waiting(app, url, before):
    old = App(url)
    old.task(name="step", **before)(lambda key: None).enqueue_many([("a",), ("a",), ("b",)])
    old.close()

    @app.task(serial_by="key", **before)
    def step(key) -> None:
        raise Permanent

    assert app.drain() == 2
    assert app.jobs.count(state="blocked") == 1


def test_order_holds_however_jobs_are_enqueued(t):
    seen = []
    step = t.app.task(name="step")(lambda n: seen.append(n)).using(serial="k")
    step.enqueue(0)
    step.using(delay=60).enqueue_many([(1,), (2,)])
    with t.app.transaction():
        step.enqueue_many([(3,), (4,)])
    step.enqueue_many([(5,), (6,)])
    assert t.drain() == 1
    t.advance(60)
    t.drain(concurrency=4)
    assert seen == list(range(7))
