"""Stand-ins for other companies' services. Booking or cancelling twice does no harm."""


class Supplier:
    def __init__(self, **answers: str) -> None:
        self.bookings: set[str] = set()
        self._answers = answers

    def book(self, reference: str, city: str) -> str:
        answer = self._answers.get(city, "confirmed")
        if answer != "full":
            self.bookings.add(reference)
        return answer

    def cancel(self, reference: str) -> None:
        self.bookings.discard(reference)


hotels, cars = Supplier(), Supplier()
airline = Supplier(Oslo="full", Lima="pending")
