"""The short form of `make chaos`, and proof that its checker can fail."""

import sqlite3
from contextlib import closing

import psutil
import pytest

import ensue
from chaos import checker, faults, ledger, runner
from chaos.stage import staged
from support.databases import autocommit_engine
from support.servers import SERVERS


@pytest.mark.timeout(400)
def test_the_promises_hold_through_every_kind_of_fault(backend, tmp_path):
    if backend in SERVERS and (missing := SERVERS[backend].missing_binaries()):
        pytest.skip(f"no {backend} server: install {' and '.join(missing)}")
    # One of each, and then the deploy's second half.
    kinds = dict.fromkeys(faults.ON_A_SERVER if backend in SERVERS else faults.ON_SQLITE)
    with staged(backend, tmp_path) as stage:
        result = runner.run(stage, seed=1, jobs=400, faults=[*kinds, faults.deploy])
    assert result.violations == []
    assert result.struck.keys() == {fault.__name__ for fault in kinds}
    assert result.figures["jobs"] >= 400


@pytest.mark.parametrize("fenced", [True, False])
def test_without_fencing_a_paused_worker_repeats_an_effect(fenced, tmp_path):
    gate = tmp_path / "relay"
    gate.touch()
    with staged("sqlite", tmp_path, fenced=fenced) as stage:
        with closing(ensue.App(stage.url)) as app:

            @app.task
            def relay(parcel: int, item: int): ...

            relay.enqueue(7, 0)
        parcels = {7: ledger.Parcel(7, 0, "relay", 1, "alone", "acknowledged")}

        paused = psutil.Process(stage.add_worker(gate).process.pid)
        stage.wait(gate.with_suffix(".reached").exists, "the job to start")
        with closing(sqlite3.connect(tmp_path / "chaos.db", timeout=60)) as connection:
            connection.execute("BEGIN IMMEDIATE")  # so that it is not paused with the write lock
            paused.suspend()
            stage.wait(lambda: paused.status() == psutil.STATUS_STOPPED, "the pause")
        stage.add_worker()
        done = "SELECT 1 FROM ensue_history WHERE name = 'relay'"
        stage.wait(lambda: stage.value(done), "the other worker to take over")
        gate.unlink()
        paused.resume()
        stage.stop(stage.workers[:1], stage.workers)
        stage.finish()
        violations, _ = checker.check(stage.engine, parcels, version=1)

    twice = "promise 3: the returned event Relayed (7, 0) happened 2 times"
    assert violations == ([] if fenced else [twice])


def first(name):
    return f"id = (SELECT MIN(id) FROM ensue_history WHERE name = '{name}')"


def backwards(name):
    start = "1000000000 - 10 * id"
    return (
        f"UPDATE ensue_history SET result = json_array({start}, {start} + 1) WHERE name = '{name}'"
    )


FORGERIES = {
    "DELETE FROM chaos_parcels": "promise 1",
    f"DELETE FROM ensue_history WHERE {first('plain')}": "promise 2",
    f"DELETE FROM ensue_history WHERE {first('glance')}": "promise 2",
    "DELETE FROM ensue_history WHERE run_at = (SELECT last_run_at FROM ensue_schedules)": (
        "promise 2"
    ),
    **{
        f"""INSERT INTO chaos_effects (kind, parcel, item, detail)
        SELECT kind, parcel, item, detail FROM chaos_effects WHERE kind = '{kind}' LIMIT 1""": (
            "promise 3"
        )
        for kind in ("write", "record", "journal", "book", "cancel")
    },
    f"UPDATE ensue_history SET attempts = 2 WHERE {first('forward')}": "promise 4",
    backwards("serial"): "order",
    backwards("follow"): "order",
    "UPDATE ensue_history SET result = '[1, 2]' WHERE name = 'limited'": "limits",
    "UPDATE ensue_projections SET position = 0": "stuck",
}


def test_each_rule_notices_a_forged_history(tmp_path):
    with staged("sqlite", tmp_path) as stage:
        stage.desk.bulk, stage.desk.wanted = 5, 500
        stage.add_worker()
        stage.add_producer(seed=1)  # alone and undisturbed, it makes the same parcels every time
        stage.wait(lambda: sum(stage.desk.made) >= stage.desk.wanted, "the producer")
        stage.finish()
    parcels = ledger.read(tmp_path)
    assert checker.check(stage.engine, parcels, version=1)[0] == []

    for number, (forgery, rule) in enumerate(FORGERIES.items()):
        copy = tmp_path / f"{number}.db"
        with stage.engine.connect() as original:
            original.exec_driver_sql("VACUUM INTO ?", (str(copy),))
        forged = autocommit_engine(f"sqlite:///{copy}")
        with forged.connect() as connection:
            connection.exec_driver_sql(forgery)
        violations, _ = checker.check(forged, parcels, version=1)
        assert rule in {each.partition(":")[0] for each in violations}, forgery
