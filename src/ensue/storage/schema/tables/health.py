"""The tables in which workers report how things are going."""

from sqlalchemy import BigInteger, Column, Index, Table

from ensue.storage.schema.tables.columns import KEY, NAME, TEXT, metadata, required

Table(
    "ensue_tallies",
    metadata,
    Column("tally_key", KEY, primary_key=True),  # its slot and name
    required("name", NAME),  # a handler's, or '' for them all
    required("slot", BigInteger),  # when its stretch of time begins, or 0 for all time
    *(required(each, BigInteger, "0") for each in ("succeeded", "failed", "waited", "longest")),
    Index("ensue_tallies_slot", "slot"),
)

Table(
    "ensue_chores",
    metadata,
    Column("name", NAME, primary_key=True),
    required("done_at", BigInteger, "0"),  # when a worker last did it, or found nothing to do
    required("failed_at", BigInteger, "0"),
    Column("error", TEXT),
)
