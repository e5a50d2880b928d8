"""A throwaway database, and the processes that use it."""

import time
from contextlib import ExitStack, closing, contextmanager

from sqlalchemy import BigInteger, Column, Integer, MetaData, NullPool, String, Table, create_engine

import ensue
from support.databases import sync_url
from support.servers import SERVERS

from . import checker
from .cast import FORKS, Actor, Desk
from .wire import Wire

LEASE = 1.0
PATIENCE = 60
"""Seconds in which something that is awaited must happen, or some job other than a tick end."""

# The effects have no unique key, which would hide one that is done twice.
TABLES = MetaData()
Table("chaos_parcels", TABLES, Column("id", BigInteger, primary_key=True, autoincrement=False))
Table(
    "chaos_effects",
    TABLES,
    Column("id", Integer, primary_key=True),
    Column("kind", String(20)),
    *(Column(name, BigInteger) for name in ("parcel", "item", "detail")),
)


class Stalled(Exception):
    pass


@contextmanager
def staged(backend, directory, *, fenced=True):
    """The ledgers, the processes' logs and a SQLite file go into `directory`."""
    with ExitStack() as stack:
        server, wires = None, {}
        if backend in SERVERS:
            server = stack.enter_context(SERVERS[backend]())
            wires = {role: stack.enter_context(Wire(server.url)) for role in ("worker", "producer")}
        yield stack.enter_context(closing(Stage(directory, server, wires, fenced)))


class Stage:
    def __init__(self, directory, server, wires, fenced):
        self.directory, self.server, self.wires, self._fenced = directory, server, wires, fenced
        self.url = server.url if server else f"sqlite:///{directory / 'chaos.db'}"
        # A connection kept to a SQLite file would spare it from recovery when all else is killed.
        on_a_file = {"poolclass": NullPool, "connect_args": {"timeout": PATIENCE}}
        pool = {"pool_pre_ping": True} if server else on_a_file
        self.engine = create_engine(sync_url(self.url), isolation_level="AUTOCOMMIT", **pool)
        self.desk = FORKS.RawValue(Desk)
        self.pauses = {}
        """By process id, the timer that will resume it."""
        self.workers, self.producers = [], []
        self.version = 1
        """The newest that any process has run."""
        with closing(ensue.App(self.url)) as app:
            app.migrate()
        TABLES.create_all(self.engine)

    def add_worker(self, gate=None):
        self.workers.append(self._actor("worker", self.version, LEASE, self._fenced, gate))
        return self.workers[-1]

    def add_producer(self, seed):
        arguments = len(self.producers), self._url_for("producer"), self.directory, seed, self.desk
        self.producers.append(self._actor("producer", self.version, *arguments))

    def _actor(self, role, version, *arguments):
        return Actor(role, self._url_for(role), self.directory / f"{role}.log", version, arguments)

    def _url_for(self, role):
        return self.wires[role].url if self.wires else self.url

    def value(self, sql):
        with self.engine.connect() as connection:
            return connection.exec_driver_sql(sql).scalar()

    def wait(self, condition, what):
        """Gives up if a process dies by itself, or the work comes to a halt."""
        ended, deadline = None, time.monotonic() + PATIENCE / 10
        while not condition():
            for actor in (*self.workers, *self.producers):
                if code := actor.process.exitcode:
                    raise Stalled(f"a {actor.role} exited with {code}; see {actor.log}")
            if time.monotonic() > deadline:
                before, ended = ended, self.value(_ENDED)
                if ended == before:
                    raise Stalled(f"no job ended in {PATIENCE} s of waiting for {what}")
                deadline = time.monotonic() + PATIENCE
            time.sleep(0.03)

    def stop(self, actors, among):
        """Asks them to leave, as a deploy does, and waits until they have."""
        for actor in actors:
            among.remove(actor)
            actor.process.terminate()
        try:
            self.wait(lambda: not any(a.process.is_alive() for a in actors), "processes to stop")
        finally:
            for actor in actors:
                actor.kill()
        for actor in actors:
            if actor.process.exitcode > 0:
                raise Stalled(f"a {actor.role} failed as it stopped; see {actor.log}")

    def finish(self):
        """Lets the workers do all that is left."""
        self.stop([*self.producers], self.producers)
        with closing(ensue.App(self.url)) as app:
            app.schedules.pause("tick")
        self.wait(lambda: not self.value(checker.UNFINISHED), "the last jobs")
        self.stop([*self.workers], self.workers)

    def kill_all(self):
        for actor in (*self.workers, *self.producers):
            actor.kill()

    def close(self):
        self.kill_all()
        for timer in self.pauses.values():
            timer.cancel()
        self.engine.dispose()


_ENDED = "SELECT COUNT(*) FROM ensue_history WHERE name <> 'tick'"
