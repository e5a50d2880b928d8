"""The transactions that a program opens by itself, to pass as `tx=`."""

import os
from functools import cached_property

from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.databases import async_url, sync_url


class Caller:
    @cached_property
    def engine(self):
        return create_engine(sync_url(os.environ["ENSUE_DATABASE_URL"]))

    @cached_property
    def async_engine(self):
        return create_async_engine(async_url(os.environ["ENSUE_DATABASE_URL"]))

    def begin(self):
        return self.engine.begin()

    def abegin(self):
        return self.async_engine.begin()


caller = Caller()
