"""What the tests of sandboxes share."""

import pytest

from nursery_agents import Sandbox, Task
from nursery_agents.testing import Reply
from tests.support import bash

# Without bubblewrap these tests are left out. See `pytest_collection_modifyitems`.
NEEDS_BUBBLEWRAP = pytest.mark.bubblewrap
# Each guard is tried with and without a sandbox, so that a test proves what the sandbox changes.
ON_AND_OFF = pytest.mark.parametrize("sandbox", [Sandbox(), False], ids=["on", "off"])


async def run_shell(pi, command, *, options=None, **fields):
    """Have real Pi run a shell command, and return the result and what the command printed.

    `options` go to `pi.open`, and `fields` to the task.
    """
    async with pi.open({"Run it": [bash(command), Reply("done")]}, **(options or {})) as (
        supervisor,
        _,
    ):
        result = await supervisor.run(Task("Run it", **fields))
    outputs = [message for message in result.messages if message["role"] == "toolResult"]
    assert outputs, result.error
    return result, "".join(part["text"] for part in outputs[0]["content"])
