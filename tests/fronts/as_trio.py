"""Gives a front's supervisor the form that it has under trio, so that one test serves all three."""

import asyncio
import inspect
import threading
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from queue import SimpleQueue

import trio

import nursery_agents
from nursery_agents import aio, sync

FRONTS = ("aio", "sync")
_END = object()


@asynccontextmanager
async def open_through(front, **options):
    """Open the supervisor of "aio", of "sync" or, for None, of trio."""
    if front is None:
        async with nursery_agents.open_supervisor(**options) as supervisor:
            yield supervisor
    else:
        with _open_asyncio_thread() if front == "aio" else _open_blocking() as driver:
            block = driver.now(partial(driver.module.open_supervisor, **options))
            async with _Proxy(block, driver) as supervisor:
                yield supervisor


class _Blocking:
    module = sync
    enter = "__enter__"
    exit = "__exit__"

    def now(self, function):
        return function()

    async def wait(self, function):
        return await trio.to_thread.run_sync(function)

    def next(self, iterator):
        return next(iterator, _END)


class _AsyncioThread:
    module = aio
    enter = "__aenter__"
    exit = "__aexit__"

    def __init__(self, loop):
        self._loop = loop
        self._calls = None

    def now(self, function):
        """Make all plain calls between two waits in one turn of the loop, as a task would."""
        if self._calls is None:
            self._calls = SimpleQueue()
            self._loop.call_soon_threadsafe(_make_calls, self._calls)
        future = Future()
        self._calls.put((function, future))
        return future.result()

    def end_turn(self):
        if self._calls is not None:
            self._calls.put(None)
            self._calls = None

    async def wait(self, function):
        async def call():
            return await function()

        self.end_turn()
        future = asyncio.run_coroutine_threadsafe(call(), self._loop)
        return await trio.to_thread.run_sync(future.result)

    def next(self, iterator):
        return anext(iterator, _END)


def _make_calls(calls):
    for function, future in iter(calls.get, None):
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)


@contextmanager
def _open_blocking():
    yield _Blocking()


@contextmanager
def _open_asyncio_thread():
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    driver = _AsyncioThread(loop)
    try:
        yield driver
    finally:
        driver.end_turn()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class _Proxy:
    def __init__(self, target, driver):
        self._target = target
        self._driver = driver

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not inspect.ismethod(value):
            return self._wrap(value)
        original = getattr(getattr(nursery_agents, type(self._target).__name__), name)
        if inspect.iscoroutinefunction(original):
            return partial(self._wait, value)
        return lambda *args, **kwargs: self._wrap(self._driver.now(partial(value, *args, **kwargs)))

    async def __aenter__(self):
        return await self._wait(getattr(self._target, self._driver.enter))

    async def __aexit__(self, *exc_info):
        with trio.CancelScope(shield=True):
            await self._wait(getattr(self._target, self._driver.exit), *exc_info)

    def __aiter__(self):
        return self

    async def __anext__(self):
        item = await self._wait(self._driver.next, self._target)
        if item is _END:
            raise StopAsyncIteration
        return item

    async def _wait(self, function, *args, **kwargs):
        return self._wrap(await self._driver.wait(partial(function, *args, **kwargs)))

    def _wrap(self, value):
        is_of_front = type(value).__module__.startswith(self._driver.module.__name__)
        return _Proxy(value, self._driver) if is_of_front else value
