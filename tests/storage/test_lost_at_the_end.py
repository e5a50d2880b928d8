"""A connection that is lost after its transaction has ended, as it goes back to the pool."""

from contextlib import closing, nullcontext

import pytest
from sqlalchemy import create_engine

import ensue
from support.databases import sync_url
from support.proxy import proxied


@pytest.mark.only("mysql")  # the others restore the isolation level without asking the server
@pytest.mark.parametrize("commits", [True, False])
def test_the_block_ends_as_it_would_have_and_the_pool_keeps_its_size(url, commits):
    with proxied(url) as proxy:
        engine = create_engine(sync_url(proxy.url))
        with closing(ensue.App(engine)) as app:

            @app.task
            def ping(): ...

            with nullcontext() if commits else pytest.raises(KeyError), app.transaction():
                ping.enqueue()
                verdicts = iter([False] * commits + [True])
                proxy.lose_reply = lambda: next(verdicts, False)
                if not commits:
                    raise KeyError

            assert (proxy.lost, engine.pool.checkedout()) == (1, 0)
            assert app.jobs.count() == commits
        engine.dispose()
