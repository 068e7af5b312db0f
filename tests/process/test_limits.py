"""Tests of what happens when descriptors, processes or memory run out."""

import json
import os
import sys
from pathlib import Path

import pytest
import trio

from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Reply, open_scripted_model
from tests.exhaustive import exhaustive
from tests.support import bash, by_prompt, obey, relay, subagent

pytestmark = pytest.mark.usefixtures("orphanage")

# The limit on processes does not bind root. This user can still reach root's files.
AS_ANOTHER_USER = ["setpriv", "--reuid=54321", "--inh-caps=+dac_override"]
AS_ANOTHER_USER += ["--ambient-caps=+dac_override"]


async def exhaust(case, prefix=(), **arguments):
    script = Path(__file__).with_name("exhausted.py")
    argv = [*prefix, sys.executable, "-B", script, case, json.dumps(arguments)]
    return json.loads((await trio.run_process(argv, capture_stdout=True)).stdout)


def all_ok_after_waiting(count, limit):
    diagnostic = f"waiting for open files to be closed (ulimit -n is {limit})"
    return {"endings": {"ok": count}, "diagnostics": [diagnostic]}


@pytest.mark.parametrize(
    ("count", "limit"), [(40, 128), pytest.param(80, 256, marks=pytest.mark.extended)]
)
async def test_subprocesses_wait_for_descriptors(count, limit):
    expected = all_ok_after_waiting(count, limit)
    assert await exhaust("many_children", count=count, limit=limit) == expected


@pytest.mark.parametrize(("count", "limit"), [(16, 96), exhaustive(100, 256)])
async def test_children_of_a_host_wait_for_descriptors(pi, count, limit):
    def script(request):
        # The sleep makes commands overlap. A barrier would deadlock, as commands must take turns.
        if request.turn == 0:
            return Reply(calls=[bash("flock -s lock sleep 0.3; echo ok", timeout=100)] * 4)
        return "ok" if request.tool_results == ("ok\n",) * 4 else ""

    async with open_scripted_model(script) as model:
        facts = await exhaust(
            "many_children", count=count, limit=limit, command=pi.command, env=model.env
        )
    assert facts == all_ok_after_waiting(count, limit)


@pytest.mark.parametrize(("count", "limit"), [(16, 96), exhaustive(80, 256)])
async def test_parents_leave_descriptors_for_their_subagents(pi, count, limit):
    script = by_prompt({"root": relay(bash("true"), subagent("$ echo ok"))})
    async with open_scripted_model(script) as model:
        endings = await exhaust(
            "many_parents", count=count, limit=limit, command=pi.command, env=model.env
        )
    assert endings == {"ok": count}


@pytest.mark.parametrize("in_host", [False, pytest.param(True, marks=pytest.mark.extended)])
async def test_with_no_descriptor_to_wait_for_a_child_fails_with_the_limits_name(pi, in_host):
    async with open_scripted_model(obey) as model:
        arguments = {"command": pi.command, "env": model.env} if in_host else {}
        errors = await exhaust("few_descriptors", **arguments)
    assert (errors[0] is None, errors[-1]) == (False, None)
    assert [error for error in errors if error and "ulimit -n is 256" not in error] == []


async def test_when_no_process_can_start_a_child_fails_with_the_limits_name():
    errors = await exhaust("no_pids", AS_ANOTHER_USER if os.getuid() == 0 else ())
    assert [None if error is None else "ulimit -u" in error for error in errors] == [
        True,
        None,
        True,
        None,
    ]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        pytest.param({"kind": SubprocessRunner}, "nonzero_exit", marks=pytest.mark.extended),
        ({"kind": SdkRunner, "share_extensions": True}, "host_lost"),
    ],
)
async def test_a_pi_that_runs_out_of_memory_fails_with_the_limits_name(pi, options, reason):
    extension = """
    pi.on("input", ({ text }) => {
      for (const arrays = []; text === "eat"; ) arrays.push(new Array(1e6).fill(0));
    });
    """
    env = {"NODE_OPTIONS": "--max-old-space-size=128"}
    async with pi.open(obey, extension=extension, env=env, **options) as (supervisor, _):
        result = await supervisor.run("eat")
        assert (result.stop_reason, "memory ran out" in result.error) == (reason, True)
        assert (await supervisor.run("next")).value == "next"
