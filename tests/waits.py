"""Helpers for tests in which a child waits for its provider, and then goes on."""

from nursery_agents import events
from nursery_agents.testing import HttpError
from tests.support import bash

# This is longer than a child holds its process, and shorter than a shared host stays when idle.
PAUSE = 45
LIMIT = HttpError(429, f"Rate limit reached. Please try again in {PAUSE}s.")
APPEND = bash("echo x >> f")
DAY = 24 * 3600


async def until_waiting(child):
    """Wait until the child, which is yet to be refused, has given up its process for a wait."""
    async with child.events() as stream:
        async for event in stream:
            is_wait = isinstance(event, events.Activity) and event.name == "waiting_for_provider"
            if is_wait and child.state == "queued":
                return
    raise AssertionError(f"the child did not wait; the result is {child.result}")


async def wait_out(child, clock):
    await until_waiting(child)
    clock.jump(PAUSE + 1)
