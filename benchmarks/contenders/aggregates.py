"""An account as an Ensue aggregate, with every setting at its default."""

from typing import Self

from ensue import Aggregate, App, Command, Event, applies, decides


class Deposit(Command):
    account: str
    note: str
    times: int = 1


class Deposited(Event):
    amount: int
    note: str


class Account(Aggregate):
    balance: int = 0

    @decides
    def deposit(self, command: Deposit) -> list[Deposited]:
        return [Deposited(amount=1, note=command.note)] * command.times

    @applies
    def deposited(self, event: Deposited) -> Self:
        return self.replace(balance=self.balance + event.amount)


class Accounts:
    label = "aggregate"

    def __init__(self, url):
        self.app = App(url)
        self.app.aggregate(key="account")(Account)

    def open(self, name):
        return name

    def deposit(self, account, note, times=1):
        self.app.execute(Deposit(account=account, note=note, times=times))

    def send(self, account, note):
        self.app.send(Deposit(account=account, note=note))

    def balance(self, account):
        return self.app.load(Account, account).balance

    def replay(self, account, count):
        """The only snapshot is of a later version, so it is of no use."""
        return self.app.load(Account, account, version=count).balance
