"""Books a hotel, a flight and a car, or leaves none of them booked."""

from datetime import timedelta

from suppliers import airline, cars, hotels

from ensue import App, Command, Event, Saga, handles, starts

app = App()


class TripEvent(Event):
    trip_id: str


class TripRequested(TripEvent):
    city: str


class HotelReserved(TripEvent): ...


class FlightBooked(TripEvent): ...


class FlightFailed(TripEvent): ...


class FlightOverdue(TripEvent): ...


class CarRented(TripEvent): ...


class TripBooked(TripEvent): ...


class Booking(Command):
    trip_id: str
    city: str


class ReserveHotel(Booking): ...


class BookFlight(Booking): ...


class RentCar(Booking): ...


class Cancellation(Command):
    trip_id: str


class CancelHotel(Cancellation): ...


class CancelFlight(Cancellation): ...


class CancelCar(Cancellation): ...


@app.saga(key="trip_id")
class Trip(Saga):
    city: str = ""

    @starts
    def requested(self, event: TripRequested) -> ReserveHotel:
        self.city = event.city
        self.on_abort(CancelHotel(trip_id=self.key))
        return ReserveHotel(trip_id=self.key, city=self.city)

    @handles(once=True)
    def hotel_reserved(self, event: HotelReserved) -> BookFlight:
        self.on_abort(CancelFlight(trip_id=self.key))
        self.timeout(FlightOverdue(trip_id=self.key), after=timedelta(minutes=15))
        return BookFlight(trip_id=self.key, city=self.city)

    @handles(once=True)
    def flight_booked(self, event: FlightBooked) -> RentCar:
        self.cancel_timeout(FlightOverdue)
        self.on_abort(CancelCar(trip_id=self.key))
        return RentCar(trip_id=self.key, city=self.city)

    @handles
    def flight_failed(self, event: FlightFailed) -> None:
        self.abort("The flight is full")

    @handles
    def flight_overdue(self, event: FlightOverdue) -> None:
        self.abort("The airline did not answer")

    @handles
    def car_rented(self, event: CarRented) -> TripBooked:
        self.finish()
        return TripBooked(trip_id=self.key)


@app.command
def reserve_hotel(command: ReserveHotel) -> HotelReserved:
    hotels.book(command.trip_id, command.city)
    return HotelReserved(trip_id=command.trip_id)


@app.command
def book_flight(command: BookFlight) -> FlightBooked | FlightFailed | None:
    answer = airline.book(command.trip_id, command.city)
    if answer == "pending":  # the airline's webhook is to publish the outcome
        return None
    return (FlightBooked if answer == "confirmed" else FlightFailed)(trip_id=command.trip_id)


@app.command
def rent_car(command: RentCar) -> CarRented:
    cars.book(command.trip_id, command.city)
    return CarRented(trip_id=command.trip_id)


@app.command
def cancel_hotel(command: CancelHotel) -> None:
    hotels.cancel(command.trip_id)


@app.command
def cancel_flight(command: CancelFlight) -> None:
    airline.cancel(command.trip_id)


@app.command
def cancel_car(command: CancelCar) -> None:
    cars.cancel(command.trip_id)
