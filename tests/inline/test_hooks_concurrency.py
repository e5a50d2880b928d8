"""Hooks under threads and asyncio."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ensue import ConfigurationError, Hooks


async def shout(text):
    await asyncio.sleep(0)
    return text.upper()


def test_the_awaitable_forms_take_both_kinds_of_callback():
    hooks, heard = Hooks(), []

    @hooks.add_action("all")
    async def spy(name):
        heard.append(name)
        hooks.add_filter("title", lambda text: text + "!", 20)

    hooks.add_filter("title", shout)
    hooks.add_filter("title", lambda text, end: text + end)
    assert asyncio.run(hooks.aapply_filters("title", "hi", "x")) == "HIx!"
    assert asyncio.run(hooks.ado_action("saved")) is None
    assert heard == ["title", "saved"]
    assert (hooks.did_filter("title"), hooks.did_action("saved")) == (1, 1)


@pytest.mark.parametrize("name", ["title", "all"])
def test_a_sync_dispatch_refuses_an_async_callback_before_running_any(name):
    hooks, heard = Hooks(), []
    hooks.add_action("all", heard.append, 1)
    hooks.add_filter(name, shout)
    with pytest.raises(ConfigurationError, match=r"shout.*ado_action"):
        hooks.do_action("title", "hi")
    with pytest.raises(ConfigurationError, match=r"shout.*aapply_filters"):
        hooks.apply_filters("title", "hi")
    assert (heard, hooks.did_action("title")) == ([], 0)


def test_a_coroutine_from_a_plain_function_is_awaited_or_refused():
    hooks = Hooks()
    hooks.add_filter("title", lambda text: shout(text))
    assert asyncio.run(hooks.aapply_filters("title", "hi")) == "HI"
    with pytest.raises(ConfigurationError, match="aapply_filters"):
        hooks.apply_filters("title", "hi")


def test_a_coroutine_can_be_the_filtered_value():
    hooks, value = Hooks(), shout("hi")
    hooks.add_filter("work", lambda work: work)
    assert hooks.apply_filters("work", value) is value
    assert asyncio.run(hooks.aapply_filters("work", value)) is value
    assert asyncio.run(value) == "HI"


def test_each_task_has_its_own_stack():
    hooks, both = Hooks(), asyncio.Barrier(2)

    async def look():
        await both.wait()
        seen = hooks.doing_filter("a"), hooks.doing_filter("b")
        await both.wait()
        return seen

    async def main():
        return await asyncio.gather(*(hooks.aapply_filters(name, None) for name in "ab"))

    hooks.add_filter("a", look)
    hooks.add_filter("b", look)
    assert asyncio.run(main()) == [(True, False), (False, True)]


def test_a_task_that_outlives_its_hook_is_no_longer_inside_it():
    hooks = Hooks()

    async def later():
        return hooks.doing_action()

    async def main():
        return await hooks.apply_filters("start", None)

    hooks.add_filter("start", lambda: asyncio.create_task(later()))
    assert asyncio.run(main()) is False


def test_a_timeout_pops_the_stack():
    hooks = Hooks()
    hooks.add_action("stuck", asyncio.Event().wait)

    @hooks.add_filter("outer")
    async def give_up():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0):
                await hooks.ado_action("stuck")
        return hooks.current_filter()

    assert asyncio.run(hooks.aapply_filters("outer", None)) == "outer"


def test_an_abandoned_dispatch_can_be_closed_from_another_context():
    hooks = Hooks()
    hooks.add_action("abandoned", shout)
    dispatch = hooks.ado_action("abandoned", "hi")
    contextvars.Context().run(dispatch.send, None)
    hooks.add_filter("outer", lambda: dispatch.close() or hooks.current_filter())
    assert hooks.apply_filters("outer", None) == "outer"


def test_each_thread_has_its_own_stack():
    hooks, both = Hooks(), threading.Barrier(2, timeout=30)

    def look():
        both.wait()
        seen = hooks.doing_filter("a"), hooks.doing_filter("b")
        both.wait()
        return seen

    hooks.add_filter("a", look)
    hooks.add_filter("b", look)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(hooks.apply_filters, "ab", "ab")) == [(True, False), (False, True)]


def test_racing_threads_lose_no_count_and_no_callback():
    hooks, heard = Hooks(), []
    hooks.add_action("saved", heard.append)

    def churn(order):
        def passing(): ...

        for _ in range(500):
            hooks.add_action("saved", passing, order)
            hooks.do_action("saved", order)
            assert hooks.remove_action("saved", passing, order)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, (5, 10, 10, 15)))
    assert len(heard) == hooks.did_action("saved") == 2000


def test_a_task_stays_inside_the_outer_hook_when_the_inner_one_ends():
    hooks, tasks = Hooks(), []

    async def look():
        return hooks.doing_action("inner"), hooks.current_action()

    @hooks.add_filter("outer")
    async def outer(value):
        hooks.do_action("inner")
        return await tasks[0]

    hooks.add_action("inner", lambda: tasks.append(asyncio.create_task(look())))
    assert asyncio.run(hooks.aapply_filters("outer", None)) == (False, "outer")
