"""Running out of descriptors, processes or memory."""

import json
import os
import sys
from pathlib import Path

import pytest
import trio

from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Reply, open_scripted_model
from tests.support import bash, by_prompt, obey, relay, subagent

pytestmark = pytest.mark.usefixtures("orphanage")

WAITED = ["waiting for open files to be closed (ulimit -n is 256)"]
# The limit on processes does not bind root. This user can still reach root's files.
AS_ANOTHER_USER = ["setpriv", "--reuid=54321", "--inh-caps=+dac_override"]
AS_ANOTHER_USER += ["--ambient-caps=+dac_override"]


async def exhaust(case, prefix=(), **arguments):
    script = Path(__file__).with_name("exhausted.py")
    argv = [*prefix, sys.executable, "-B", script, case, json.dumps(arguments)]
    return json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)


async def test_subprocesses_wait_for_descriptors():
    assert await exhaust("crowd", count=80) == {"endings": {"ok": 80}, "remarks": WAITED}


async def test_children_of_a_host_wait_for_descriptors(pi):
    def script(request):
        if request.turn == 0:
            return Reply(calls=[bash("flock -s gate sleep 0.3; echo ok", timeout=100)] * 4)
        return "ok" if request.tool_results == ("ok\n",) * 4 else ""

    async with open_scripted_model(script) as model:
        facts = await exhaust("crowd", count=100, command=pi.command, env=model.env)
    assert facts == {"endings": {"ok": 100}, "remarks": WAITED}


async def test_parents_leave_descriptors_for_their_subagents(pi):
    script = by_prompt({"root": relay(bash("true"), subagent("$ echo ok"))})
    async with open_scripted_model(script) as model:
        assert await exhaust("forest", count=80, command=pi.command, env=model.env) == {"ok": 80}


@pytest.mark.parametrize("in_host", [False, True])
async def test_with_no_descriptor_to_wait_for_a_child_fails_with_the_limits_name(pi, in_host):
    async with open_scripted_model(obey) as model:
        pi = {"command": pi.command, "env": model.env} if in_host else {}
        errors = await exhaust("hoard", **pi)
    assert (errors[0] is None, errors[-1]) == (False, None)
    assert [error for error in errors if error and "ulimit -n is 256" not in error] == []


async def test_with_no_process_to_be_had_a_child_fails_with_the_limits_name():
    errors = await exhaust("no_pids", AS_ANOTHER_USER if os.getuid() == 0 else ())
    assert [error and "ulimit -u" in error for error in errors] == [True, None, True, None]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"kind": SubprocessRunner}, "nonzero_exit"),
        ({"kind": SdkRunner, "share_extensions": True}, "host_lost"),
    ],
)
async def test_a_pi_that_runs_out_of_memory_fails_with_the_limits_name(pi, options, reason):
    extension = """
    pi.on("input", ({ text }) => { for (const a = []; text === "eat"; ) a.push([...a]); });
    """
    env = {"NODE_OPTIONS": "--max-old-space-size=128"}
    async with pi.open(obey, extension=extension, env=env, **options) as (supervisor, _):
        result = await supervisor.run("eat")
        assert (result.stop_reason, "memory ran out" in result.error) == (reason, True)
        assert (await supervisor.run("next")).value == "next"
