"""Books three trips, of which two fall through: python demo.py [URL of an empty database]."""

import sys
from datetime import timedelta

from suppliers import airline, cars, hotels
from travel import Trip, TripRequested, app

from ensue.testing import isolated


def show(heading: str, trip_id: str) -> None:
    print(f"\n{heading}")
    for entry in app.sagas.history(Trip, trip_id):
        print(f"  {entry.kind:<13} {entry.message}")
    suppliers = {"hotel": hotels, "flight": airline, "car": cars}
    held = [name for name, supplier in suppliers.items() if trip_id in supplier.bookings]
    status = app.sagas.get(Trip, trip_id).status
    print(f"  {trip_id} is {status}, and holds: {', '.join(held) or 'nothing'}")


def main() -> None:
    # A throwaway database, with a clock that can be moved. In production, run `ensue worker`.
    with isolated(app, *sys.argv[1:2]) as t:
        for trip_id, city in {"T-1": "Rome", "T-2": "Oslo", "T-3": "Lima"}.items():
            app.publish(TripRequested(trip_id=trip_id, city=city))
        t.drain()
        show("Rome: all three bookings succeed.", "T-1")
        show("Oslo: the flight is full, so the hotel is cancelled.", "T-2")
        show("Lima: the airline holds a seat, but does not answer.", "T-3")

        t.advance(timedelta(minutes=16))
        t.drain()
        show("A quarter of an hour later, the timeout undoes the trip.", "T-3")


if __name__ == "__main__":
    main()
