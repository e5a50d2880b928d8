"""The producers' own record of each parcel, kept outside the database."""

import json
from dataclasses import dataclass


@dataclass
class Parcel:
    id: int
    producer: int
    kind: str
    size: int
    way: str
    """`tx=`, `ambient` for `app.transaction()`, or `alone` for no transaction."""
    fate: str = "unknown"
    """Or `acknowledged`, or `rolled back`."""


def note(directory, parcel):
    """One write, so that killing the producer leaves no half line."""
    with (directory / f"{parcel.producer}.ledger").open("a") as ledger:
        ledger.write(json.dumps(vars(parcel)) + "\n")


def read(directory):
    """The last word on each parcel, by id."""
    lines = (line for path in directory.glob("*.ledger") for line in path.read_text().splitlines())
    return {parcel.id: parcel for parcel in (Parcel(**json.loads(line)) for line in lines)}
