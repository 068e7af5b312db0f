"""Real Pi calls Python tools, approvers and subagents, on both runners."""

import sys
from functools import partial
from pathlib import Path
from typing import Literal

import trio

from nursery_agents import Dialog, Task, events
from nursery_agents.runners import SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, Reply, open_scripted_model
from tests.runners.sampling import sampled_on
from tests.support import (
    alive,
    bash,
    by_prompt,
    read_until,
    relay,
    subagent,
    until_child,
    wait_for_orphans,
)


@sampled_on(SubprocessRunner)
async def test_a_python_tool_is_called_and_is_cancelled_in_mid_call(pi, kind):
    has_begun, endings = trio.Event(), []

    async def lookup_ticket(number: int, project: Literal["core"] = "core") -> dict[str, str]:
        """Look a ticket up."""
        if number == 404:
            raise LookupError("no such ticket")
        if number == 0:
            has_begun.set()
            try:
                await trio.sleep_forever()
            except BaseException as error:
                endings.append(type(error))
                raise
        return {"title": f"{project}-{number} \u2028é"}

    calls = [
        Call("lookup_ticket", arguments)
        for arguments in [{"number": 7, "project": None}, {"number": 404}, {"number": None}]
    ]
    script = {"task": [Reply(calls=calls), Call("lookup_ticket", {"number": 0})]}
    async with pi.open(script, kind=kind) as (supervisor, model):
        child = supervisor.spawn(Task("task", tools=["read", lookup_ticket]))
        await has_begun.wait()
        child.cancel()
    assert (child.result.state, endings) == ("cancelled", [trio.Cancelled])
    _, last = model.requests
    assert sorted(last.tools) == ["lookup_ticket", "read"]
    found, missing, invalid = last.tool_results
    assert (found, missing) == ('{"title": "core-7 \u2028é"}', "LookupError: no such ticket")
    assert "number" in invalid
    assert [call.state for call in child.tool_calls.values()][:3] == ["done", "error", "error"]


@sampled_on(SubprocessRunner)
async def test_a_denied_command_never_runs(pi, kind):
    is_pondering = trio.Event()

    async def approve(request):
        name = request.arguments["command"].removeprefix("touch ")
        if name == "pondered":
            is_pondering.set()
            await trio.sleep_forever()
        return {"allowed": True, "denied": "not that one"}[name]

    calls = [bash(f"touch {name}") for name in ("denied", "allowed", "raises")]
    script = {"task": [Reply(calls=calls), bash("touch pondered")]}
    async with pi.open(script, kind=kind) as (supervisor, model):
        child = supervisor.spawn(Task("task", approve=approve))
        await is_pondering.wait()
        child.cancel()
    assert [path.name for path in Path().iterdir()] == ["allowed"]
    denied, _, raised = model.requests[-1].tool_results
    assert "Denied: not that one" in denied
    assert "could not be obtained" in raised


@sampled_on(SdkRunner)
async def test_no_command_runs_once_the_channel_is_lost(orphanage, pi, kind):
    program = f"""
import trio, nursery_agents as n
from nursery_agents.runners import {kind.__name__} as Runner
async def ponder(request):
    print("asked", flush=True)
    await trio.sleep_forever()
async def main():
    async with n.open_supervisor(runner=Runner()) as supervisor:
        await supervisor.run(n.Task("task", approve=ponder))
trio.run(main)
"""
    async with open_scripted_model({"task": [bash("touch ran"), "done"]}) as model:
        parent = await trio.lowlevel.open_process(
            [sys.executable, "-c", program], env=pi.environment(model), stdout=-1
        )
        async with parent.stdout:
            await read_until(parent.stdout, "asked")
        parent.kill()
        await parent.wait()
        await trio.to_thread.run_sync(wait_for_orphans)
    assert [*Path().iterdir()] == []


@sampled_on(SubprocessRunner)
async def test_a_command_has_no_way_into_the_channel(pi, kind):
    fds = [0] if kind is SdkRunner else [0, 1]  # A host's stdin goes both ways.

    async def approve(request):
        return True

    async def pi_pid() -> int:
        return child.pid

    def script(request):
        if request.turn != 1:
            return request.tool_results[-1] if request.turn else Call("pi_pid")
        streams = " ".join(f"/proc/{request.tool_results[0]}/fd/{fd}" for fd in fds)
        return bash(
            f"for s in {streams}; do ls $s >/dev/null && ! (: >> $s) 2>/dev/null && "
            '! readlink /proc/$$/fd/* | grep -qF "$(readlink $s)" && echo closed; done; '
            "env | grep -c nursery-agents:channel; true"
        )

    async with pi.open(script, kind=kind) as (supervisor, _):
        child = supervisor.spawn(Task("task", tools=["bash", pi_pid], approve=approve))
    assert child.result.output.split() == ["closed"] * len(fds) + ["0"]


ASKS = """
pi.on("tool_call", async (_event, { ui }) => {
  const answers = [
    await ui.confirm("Sure?", "Really"),
    await ui.select("Which?", ["red", "green"]),
    await ui.select("Wrong?", ["red"]),
    await ui.input("Name?", "yours"),
    await ui.editor("Edit", "draft"),
    await ui.confirm("Slow?", "", { timeout: 50 }),
    await ui.input("nursery-agents:channel:guess", '{"id": "1", "kind": "call"}'),
  ];
  return { block: true, reason: JSON.stringify(answers) };
});
"""


@sampled_on(SubprocessRunner)
async def test_dialogs_are_answered(pi, kind):
    seen = []

    async def on_dialog(dialog):
        seen.append(dialog)
        if dialog.title == "Slow?":
            await trio.sleep_forever()
        answers = {"Sure?": True, "Which?": "green", "Wrong?": "blue", "Name?": "", "Edit": "done"}
        return answers.get(dialog.title)

    task = Task("task", on_dialog=on_dialog)
    kind = partial(kind, share_extensions=True) if kind is SdkRunner else kind
    result, _ = await pi.run(relay(bash("ls")), task, extension=ASKS, kind=kind)
    assert result.output == '[true,"green",null,"","done",false,null]'
    assert seen[:2] == [
        Dialog(child_id=result.id, kind="confirm", title="Sure?", text="Really"),
        Dialog(child_id=result.id, kind="select", title="Which?", options=("red", "green")),
    ]


@sampled_on(SdkRunner)
async def test_a_tree_three_deep_completes_in_one_slot(pi, kind):
    def fork_or_middle(request):
        if len(request.user_messages) == 1:
            return relay(subagent("leaf", context="forked", tools=["read"]))(request)
        return f"{request.user_messages} with {request.tools}"

    script = by_prompt({"root": relay(subagent("middle")), "middle": fork_or_middle})
    async with pi.open(script, kind=kind, max_concurrency=1) as (supervisor, _):
        result = await supervisor.run(Task("root", delegate=True))
    assert result.output.endswith("('middle', 'leaf') with ('read',)")
    assert (result.usage.turns, result.subagent_usage.turns) == (5, 3)


@sampled_on(SdkRunner)
async def test_cancelling_the_middle_ends_only_that_subtree(pi, kind):
    command = "$ echo $$; exec sleep 1000"
    script = by_prompt(
        {
            "root": relay(subagent(tasks=[{"task": "middle"}, {"task": "sibling"}], limit=1)),
            "middle": relay(subagent(command)),
        }
    )
    async with pi.open(script, kind=kind, max_concurrency=1) as (supervisor, _):
        root = supervisor.spawn(Task("root", delegate=True))
        leaf = await until_child(supervisor, command, events.ToolUpdated, lambda e: e.preview)
        [sleeper] = [int(call.preview) for call in leaf.tool_calls.values()]
        [middle] = [child for child in supervisor.children if child.id == leaf.parent]
        middle.cancel()
        assert (await middle.wait()).cancelled_by == "user"
        assert (leaf.result.cancelled_by, alive(sleeper)) == ("parent", False)
    assert root.result.state == "completed"
    assert "middle: cancelled]" in root.result.output
    assert root.result.output.endswith("sibling: completed]\nsibling")
