"""Many trips, through failures, duplicate events and kill -9."""

import random
from collections import defaultdict

import pytest

from support import wait_until
from support.watching import sql

LEGS = 3

AGENCY = """
    import random
    from sqlalchemy import text
    from ensue import App, Command, Event, Rejected, Retry, Saga, current_job, handles, starts

    app, QUICKLY = App(), Retry(times=3, delay=0.01)

    class Requested(Event):
        trip: int
    class Expired(Event):
        trip: int
    class Reply(Event):
        trip: int
        leg: int
    class HotelBooked(Reply): ...
    class FlightBooked(Reply): ...
    class CarBooked(Reply): ...
    class Full(Reply): ...
    class Book(Command):
        trip: int
        leg: int
    class Cancel(Command):
        trip: int
        leg: int

    def fate(trip, leg):
        fates = ["booked", "full", "rejected", "silent", "impatient"]
        return random.Random(f"{trip} {leg}").choices(fates, [84, 4, 4, 4, 4])[0]

    @app.saga(key="trip")
    class Trip(Saga):
        @starts
        def requested(self, event: Requested):
            return self.book(0)

        @handles(once=True)
        def booked(self, event: HotelBooked | FlightBooked | CarBooked):
            self.cancel_timeout(Expired)
            return self.book(event.leg + 1) if event.leg < 2 else self.finish()

        @handles
        def failed(self, event: Full | Expired):
            self.abort(type(event).__name__)

        def book(self, leg):
            self.on_abort(Cancel(trip=self.key, leg=leg))
            hurried = fate(self.key, leg) in ("silent", "impatient")
            self.timeout(Expired(trip=self.key), after=0.02 if hurried else 3600)
            return Book(trip=self.key, leg=leg)

    def write(command, change):
        job = current_job()
        row = dict(trip=command.trip, leg=command.leg, change=change)
        job.tx.execute(text(
            "INSERT INTO bookings SELECT :trip, :leg, :change, COUNT(*) FROM bookings AS b "
            "WHERE b.trip = :trip"
        ), row)
        if job.attempt == 1 and random.Random(repr(command)).random() < 0.05:
            raise ConnectionError("flaky")

    @app.command(transactional=True, retry=QUICKLY)
    def book(command: Book):
        trip, leg = command.trip, command.leg
        if fate(trip, leg) == "full":
            return Full(trip=trip, leg=leg)
        write(command, 1)
        if fate(trip, leg) == "rejected":
            raise Rejected("no")
        if fate(trip, leg) != "silent":
            reply = (HotelBooked, FlightBooked, CarBooked)[leg](trip=trip, leg=leg)
            return [reply] * (2 if trip % 5 == 0 else 1)

    @app.command(transactional=True, retry=QUICKLY)
    def cancel(command: Cancel):
        write(command, -1)
"""


@pytest.mark.timeout(400)
@pytest.mark.pitfall("saga-race")
@pytest.mark.pitfall("undo-unknown")
def test_every_trip_ends_fully_booked_or_fully_undone(project, engine, backend):
    trips = 1000 if backend == "sqlite" else 250  # `make chaos` runs more on the servers
    agency, app = project.write(AGENCY), project.app
    sql(engine, "CREATE TABLE bookings (trip INT, leg INT, amount INT, turn INT)")
    sql(engine, "CREATE INDEX bookings_trip ON bookings (trip)")
    requests = [agency.Requested(trip=n) for n in (*range(trips), *range(0, trips, 4))]
    random.Random(0).shuffle(requests)
    app.publish_many(requests)

    def start():
        return project.worker("--concurrency", 4, "--lease", 2)

    def ended():
        return app.sagas.count(status="finished") + app.sagas.count(status="aborted")

    workers = [start(), start()]
    for rows in (0.3 * trips, 1.2 * trips, 2.1 * trips):
        wait_until(lambda n=rows: sql(engine, "SELECT COUNT(*) FROM bookings")[0][0] > n, 90)
        workers.pop(0).kill()
        workers.append(start())
    wait_until(lambda: ended() == trips, 120)
    for worker in workers:
        worker.kill()
    app.drain(lease=2)

    effects = defaultdict(list)
    for trip, *effect in sql(engine, "SELECT trip, leg, amount FROM bookings ORDER BY turn"):
        effects[trip].append(tuple(effect))
    sagas = app.sagas.list(limit=None)
    assert len(sagas) == trips
    for saga in sagas:
        fates = [agency.fate(saga.key, leg) for leg in range(LEGS)]
        booked = [(leg, 1) for leg in range(LEGS)]
        if saga.status == "finished":
            assert set(fates) <= {"booked", "impatient"}
            assert effects[saga.key] == booked
            continue
        failed = max(leg for leg, _ in effects[saga.key])
        undone = [(leg, -1) for leg in range(failed, -1, -1)]
        assert (saga.status, saga.given_up) == ("aborted", [])
        assert fates[failed] != "booked"
        assert effects[saga.key] in (booked[:failed] + undone, booked[: failed + 1] + undone)
    assert app.jobs.count() == sum(
        app.jobs.count(state=state) for state in ("succeeded", "cancelled", "dead")
    )
    assert {job.name for job in app.jobs.list(state="dead", limit=None)} == {"book"}
