"""FastAPI under real servers."""

import signal

import pytest

from ensue import ConfigurationError
from ensue.integrations.fastapi import lifespan
from support import wait_until
from support.sites import GUNICORN, UVICORN, csrf_of, serving
from support.watching import reaches

SITE = """
    import asyncio
    import os
    from decimal import Decimal
    from pathlib import Path
    from typing import Annotated

    from fastapi import Depends, FastAPI, HTTPException
    from pydantic import BaseModel
    from sqlalchemy import text
    from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker, create_async_engine

    from ensue import App, Event, Retry
    from ensue.integrations.fastapi import lifespan
    from ensue.web import dashboard
    from support.databases import async_url
    from support.watching import Marks

    app, marks, loops = App(), Marks(Path(__file__).parent), set()
    sessions = async_sessionmaker(create_async_engine(async_url(os.environ["ENSUE_DATABASE_URL"])))
    site = FastAPI(lifespan=lifespan(app, concurrency=1, batch_size=1))
    site.mount("/ensue", dashboard(app, authorize=lambda request: "x-staff" in request.headers))

    class Order(BaseModel):
        id: int
        total: Decimal

    class Placed(Event):
        order: Order

    async def session():
        async with sessions() as opened:
            yield opened

    @site.post("/orders")
    async def place(order: Order, tx: Annotated[AsyncSession, Depends(session)]):
        loops.add(asyncio.get_running_loop())
        await tx.execute(text("INSERT INTO orders VALUES (:id)"), {"id": order.id})
        await app.apublish(Placed(order=order), tx=tx)
        await bill.using(tx=tx).aenqueue(order)
        if order.total < 0:
            raise HTTPException(402)
        await tx.commit()

    @app.subscriber(name="ship")
    async def ship(event: Placed):
        return [repr(event.order), asyncio.get_running_loop() in loops]

    @app.task(name="bill", retry=Retry(times=0))
    def bill(order: Order) -> Order:
        if not marks["mended"]:
            raise ValueError("The bank is shut")
        return order

    @app.task
    async def linger():
        marks.add("began")
        await asyncio.to_thread(marks.wait, "go")
"""


@pytest.mark.only("postgresql")
@pytest.mark.unpooled
def test_under_uvicorn_from_a_request_to_a_repair_in_the_dashboard(project, engine, marks):
    app = project.write(SITE).app
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
    with serving(project, UVICORN) as (server, client):
        assert client.post("/orders", json={"id": 1, "total": "-1"}).status_code == 402
        assert client.post("/orders", json={"id": 2, "total": "9.90"}).status_code == 200
        wait_until(lambda: app.jobs.count(state=("succeeded", "dead")) == 2)
        [shipped], [billed] = app.jobs.list(name="ship"), app.jobs.list(name="bill")
        assert shipped.result == ["Order(id=2, total=Decimal('9.90'))", True]
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT id FROM orders").all() == [(2,)]

        path = f"/ensue/jobs/{billed.id}"
        assert client.get(path).status_code == 403
        client.headers["x-staff"] = "yes"
        page = client.get(path).text
        assert "The bank is shut" in page
        marks.add("mended")
        assert client.post(f"{path}/retry").status_code == 403
        assert client.post(f"{path}/retry", data={"csrf": csrf_of(page)}).status_code == 303
        assert reaches(app, billed, "succeeded").result == project.module.Order(id=2, total="9.90")
    server.terminate()
    assert server.wait() in (0, -signal.SIGTERM)
    assert app.status().workers == []


@pytest.mark.only("sqlite")
def test_each_process_of_a_preloading_server_works_and_stops_cleanly(project, marks):
    module = project.write(SITE + "\n    app.migrate()  # connects before the fork")
    module.linger.enqueue_many([(), ()])
    with serving(project, f"{GUNICORN} -k uvicorn.workers.UvicornWorker") as (server, _):
        assert set(marks.wait("began", 2)) == {child.pid for child in server.children()}
    assert len(module.app.status().workers) == 2
    server.terminate()
    wait_until(lambda: server.output().count("Waiting for application shutdown") == 2)
    marks.add("go")
    assert server.wait() == 0
    assert module.app.jobs.count(state="succeeded") == 2
    assert module.app.status().workers == []
    assert "Traceback" not in server.output()


@pytest.mark.only("sqlite")
def test_a_mistaken_option_is_refused_at_once(app):
    with pytest.raises(ConfigurationError, match="concurency"):
        lifespan(app, concurency=2)
