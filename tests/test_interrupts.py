import signal

import pytest
import trio

from nursery_agents import open_supervisor
from nursery_agents.testing import ScriptedRunner
from tests.support import HANG


def test_ctrl_c_is_held_off_in_library_tasks_but_not_in_users_code():
    protected = {}

    class Probe(ScriptedRunner):
        def open(self, launch):
            protected["runner"] = trio.lowlevel.currently_ki_protected()
            signal.raise_signal(signal.SIGINT)
            return super().open(launch)

    def tasks():
        protected["input"] = trio.lowlevel.currently_ki_protected()
        yield "hang"

    async def main():
        async with open_supervisor(runner=Probe({"hang": HANG})) as supervisor:
            async with supervisor.map(tasks()):
                protected["body"] = trio.lowlevel.currently_ki_protected()
                await trio.sleep_forever()

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    assert protected == {"runner": True, "input": False, "body": False}
