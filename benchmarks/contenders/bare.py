"""The least that a durable enqueue on SQLite can cost."""

import sqlite3

from . import Contender


class BareInsert(Contender):
    label = "bare INSERT and COMMIT"

    def __init__(self, url, handler):
        self.connection = sqlite3.connect(url.removeprefix("sqlite:///"))
        self.connection.execute("PRAGMA journal_mode = WAL")
        self.connection.execute("PRAGMA synchronous = FULL")

    def install(self):
        self.connection.execute("CREATE TABLE jobs (id INTEGER PRIMARY KEY, payload TEXT)")

    def put_each(self, payloads):
        for payload in payloads:
            self.connection.execute("INSERT INTO jobs (payload) VALUES (?)", (payload,))
            self.connection.commit()
