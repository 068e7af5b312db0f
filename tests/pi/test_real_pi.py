"""The ways in which real Pi can surprise a client."""

import os
import shlex
from pathlib import Path

import pytest
import trio

from nursery_agents import Task, Timeouts, events
from nursery_agents.runners import Graces, SubprocessRunner
from nursery_agents.testing import Call, HttpError, Reply
from tests.pi.set_up import HOST, HOST_WITH_EXTENSIONS, extended, on_both
from tests.support import HANG, alive, bash, collect, open_fifo, read_until, run_one, skip, until

OK = {"task": "ok"}
PAUSE = "read line < pause"


@pytest.fixture
def end_pause(temp_root):
    """A function that lets a shell command go on from `PAUSE`."""
    os.mkfifo("pause")
    pipe = os.open("pause", os.O_RDWR)
    yield lambda: os.write(pipe, b"\n")
    os.close(pipe)


async def start_command(supervisor):
    """Return a child whose command has printed its pids, and those pids."""
    child = supervisor.spawn("task")
    update = await until(child, events.ToolUpdated, lambda event: event.preview.endswith("\n"))
    pids = [int(pid) for pid in update.preview.split()]
    assert all(map(alive, pids))
    return child, pids


async def survivors(child, pids):
    """Wait for the child, and return those of its own pid and `pids` that outlive the child."""
    await child.wait()
    return [pid for pid in [child.pid, *pids] if alive(pid)]


@on_both(sample=HOST)
async def test_retries_are_announced_and_agent_end_does_not_end_the_run(pi, kind):
    script = {
        "recovers": [HttpError(429), Reply("cut sho", end="cut"), "ok"],
        "gives up": [HttpError(500, "still down")],
    }
    async with pi.open(script, kind=kind) as (supervisor, _):
        recovers, gives_up = map(supervisor.spawn, script)
        seen = await collect(recovers.events())
    assert [(e.attempt, e.delay) for e in seen if e.type == "retrying"] == [(1, 0.01), (2, 0.02)]
    assert (recovers.state, recovers.result.output) == ("completed", "ok")
    assert (gives_up.result.stop_reason, gives_up.result.usage.turns) == ("model_error", 0)
    assert [each["stopReason"] for each in gives_up.result.messages[1:]] == ["error"] * 4
    assert "still down" in gives_up.result.error


async def test_a_retry_delay_is_not_idleness_and_can_be_cancelled(pi, clock):
    settings = {"retry": {"baseDelayMs": 60_000}}
    async with pi.open({"task": [HttpError(429), "ok"]}, settings=settings) as (supervisor, _):
        async with supervisor.spawn(Task("task", timeouts=Timeouts(idle=30))) as cancelled:
            await until(cancelled, events.Retrying)
            await skip(clock, 45)
    assert cancelled.state == "cancelled"


@pytest.mark.extended
async def test_a_run_completes_after_a_retry_delay_that_is_longer_than_the_idle_timeout(
    pi, mock_clock
):
    # Pi sits the delay out in real time. The supervisor's clock moves only when it is told to.
    settings = {"retry": {"baseDelayMs": 2000}}
    async with pi.open({"task": [HttpError(429), "ok"]}, settings=settings) as (supervisor, _):
        child = supervisor.spawn(Task("task", timeouts=Timeouts(idle=0.5)))
        await until(child, events.Retrying)
        await skip(mock_clock, 1)
    assert child.state == "completed"


async def test_a_tool_update_replaces_the_preview_and_a_quiet_tool_may_outlast_idle(
    pi, clock, end_pause
):
    script = {"task": [bash(f"echo a; {PAUSE}; echo b"), "ok"]}
    async with pi.open(script) as (supervisor, _):
        child = supervisor.spawn(Task("task", timeouts=Timeouts(idle=30, tool=600)))
        await until(child, events.ToolUpdated, lambda event: event.preview == "a\n")
        await skip(clock, 45)
        end_pause()
    assert child.state == "completed"
    assert [call.preview for call in child.tool_calls.values()] == ["a\nb\n"]


async def test_start_up_errors_carry_pis_words(pi):
    result, _ = await pi.run(OK, Task("task", model="nobody/nothing"))
    assert (result.stop_reason, result.exit_code) == ("nonzero_exit", 1)
    assert "nobody/nothing" in result.error


async def test_without_a_key_the_error_says_how_to_get_one(pi):
    result = await run_one(SubprocessRunner(pi.command))
    assert result.stop_reason == "prompt_rejected"
    assert "nursery-agents pi" in result.error


@pytest.mark.extended
async def test_an_unknown_default_model_is_not_swapped_for_another(pi):
    result, requests = await pi.run(OK, settings={"defaultProvider": "gone", "defaultModel": "x9"})
    assert (result.state, requests) == ("failed", [])
    assert "gone/x9" in result.error


async def test_the_users_settings_are_untouched_and_no_session_is_kept(pi):
    async with pi.open(lambda _: HANG) as (supervisor, model):
        before = (model.agent_dir / "settings.json").read_bytes()
        async with supervisor.spawn(Task("task", model=model.name, thinking="off")) as child:
            await child.steer("more")
        assert (model.agent_dir / "settings.json").read_bytes() == before
        assert list(model.agent_dir.rglob("*.jsonl")) == []


TOOL = """
pi.registerTool({
  name: "submit", label: "submit", description: "d", parameters: { type: "object", properties: {} },
  execute: async (id, input, signal) => (%s),
});
"""
SUBMIT = TOOL % '{ content: [{ type: "text", text: "got it" }], details: {}, terminate: true }'


@on_both(sample=HOST, host=HOST_WITH_EXTENSIONS)
async def test_tools_are_an_exact_allowlist(pi, kind):
    async with pi.open(
        lambda r: ",".join(sorted(r.tools)) or "none", extension=SUBMIT, kind=kind
    ) as (sup, _):
        lists = [[], ["read", "grep"], ["submit", "ls"]]
        children = [sup.spawn(Task("task", tools=tools)) for tools in lists]
    assert [child.result.output for child in children] == ["none", "grep,read", "ls,submit"]


async def test_an_unknown_tool_fails_before_the_model_is_called(pi):
    result, requests = await pi.run(OK, Task("task", tools=["read", "Bash"]))
    assert (result.stop_reason, requests) == ("spawn_error", [])
    assert "'Bash' (did you mean 'bash'?)" in result.error


@pytest.mark.extended
async def test_a_tool_may_end_the_run(pi):
    result, _ = await pi.run({"task": Call("submit")}, extension=SUBMIT)
    assert (result.stop_reason, result.output) == ("finished", "")


@pytest.mark.extended
async def test_a_blocked_or_invalid_tool_call_is_no_failure(pi):
    extension = 'pi.on("tool_call", () => ({ block: true, reason: "not today" }));'
    script = {"task": [Reply(calls=[bash("touch ran"), Call("read", {"x": 1})]), "ok"]}
    result, requests = await pi.run(script, extension=extension)
    assert (result.state, requests[1].tool_results[0]) == ("completed", "not today")
    assert not Path("ran").exists()


async def test_the_system_prompt_is_text_and_is_added_to_the_users_own(pi):
    Path("notes.md").write_text("FILE CONTENTS")
    async with pi.open({"task": [bash(":"), "ok"]}) as (supervisor, model):
        (model.agent_dir / "APPEND_SYSTEM.md").write_text("USER RULES")
        (await supervisor.run(Task("task", system_prompt="notes.md"))).check()
    assert len(model.requests) == 2
    for request in model.requests:
        counts = [request.system_prompt.count(t) for t in ["USER RULES", "notes.md", "FILE CONT"]]
        assert counts == [1, 1, 0]
        assert "coding" in request.system_prompt


COMMANDS = """
pi.registerCommand("quiet", { handler: async () => fs.writeFileSync("ran", "") });
pi.registerCommand("throws", { handler: async () => { throw new Error("boom"); } });
pi.registerCommand("relay", { handler: async () => pi.sendUserMessage("relayed") });
pi.on("input", (event) => ({ action: event.text === "swallow" ? "handled" : "continue" }));
"""


async def test_a_leading_slash_is_text(pi, end_pause):
    def script(request):
        return "|".join(request.user_messages) if request.turn else bash(PAUSE)

    async with pi.open(script, extension=COMMANDS) as (supervisor, _):
        child = supervisor.spawn("/quiet")
        await child.steer("/quiet again")
        end_pause()
    assert child.result.output == " /quiet| /quiet again"
    assert not Path("ran").exists()


@on_both(sample=HOST, host=HOST_WITH_EXTENSIONS)
async def test_prompts_that_an_extension_takes(pi, kind):
    async with pi.open({"relayed": "ok", "hang": HANG}, extension=COMMANDS, kind=kind) as (
        supervisor,
        _,
    ):
        prompts = ["/quiet", "swallow", "/throws", "/relay"]
        children = [supervisor.spawn(Task(prompt, allow_commands=True)) for prompt in prompts]
        async with supervisor.spawn(Task("hang", allow_commands=True)) as running:
            with pytest.raises(ValueError, match="cannot be queued"):
                await running.steer("/quiet")
    assert [(child.state, child.result.stop_reason) for child in children] == [
        ("completed", "handled"),
        ("completed", "handled"),
        ("failed", "extension_error"),
        ("completed", "finished"),
    ]
    assert "boom" in children[2].result.error
    assert Path("ran").exists()


async def test_dialogs_are_answered_as_cancelled(pi):
    extension = """
    pi.on("input", async (event, { ui }) => {
      const got = [await ui.confirm("t", "m"), await ui.select("t", ["a"]), await ui.input("t"),
                   await ui.editor("t")];
      return { action: "transform", text: JSON.stringify(got) };
    });
    """
    result, _ = await pi.run(lambda request: request.prompt, extension=extension)
    assert result.output == "[false,null,null,null]"


async def test_a_dialog_during_start_up_is_named_as_the_cause(pi):
    extension = 'pi.on("session_start", async (event, ctx) => { await ctx.ui.confirm("t", "m"); });'
    result, _ = await pi.run(OK, extension=extension)
    assert result.stop_reason == "early_exit"
    assert "dialog" in result.error


async def test_an_extensions_chatter_does_not_hide_a_hang(pi, mock_clock):
    extension = """
    pi.on("agent_start", (event, ctx) => {
      setInterval(() => { ctx.ui.setStatus("k", "v"); ctx.ui.notify("hi"); }, 50).unref();
    });
    """
    async with pi.open({"task": HANG}, extension=extension) as (supervisor, _):
        async with supervisor.spawn(Task("task", timeouts=Timeouts(idle=30))) as child:
            await until(child, events.TextDelta)
            await skip(mock_clock, 20)
            for _ in range(2):  # A status is set between two notices.
                await until(child, events.Diagnostic)
            await skip(mock_clock, 20)
    assert child.result.stop_reason == "idle_timeout"


async def test_an_extension_that_aborts_the_run_is_no_cancellation(pi):
    extension = 'pi.on("message_update", (event, ctx) => { ctx.abort(); });'
    result, _ = await pi.run({"task": HANG}, extension=extension)
    assert (result.state, result.stop_reason) == ("failed", "aborted")


@pytest.mark.parametrize(
    ("allowed", "reason"), [(False, "protocol_error"), extended(True, "finished")]
)
async def test_a_noisy_extension(pi, allowed, reason):
    extension = 'console.log("logged"); pi.on("turn_start", () => { fs.writeSync(1, "raw\\n"); });'
    result, _ = await pi.run(OK, extension=extension, allow_stray_lines=allowed)
    assert result.stop_reason == reason
    assert "logged" in result.stderr


async def test_awkward_text_survives_both_ways(pi):
    text = "a\u2028b\u2029c\u0085d\0e\r\n🌱"
    script = {text: [bash(r"printf '\xff'"), text + "\ud800"]}
    result, requests = await pi.run(script, text)
    assert result.output == text + "\ud800"
    assert requests[1].tool_results == ("\ufffd",)
    result, _ = await pi.run(lambda _: "ok", "lone \udc00")
    assert result.messages[0]["content"][0]["text"] == "lone \udc00"


@pytest.mark.extended
async def test_a_5_mb_prompt_with_an_agent_end_over_the_limit(pi):
    settings = {"compaction": {"enabled": False}}
    script = lambda request: "y" * 200_000  # noqa: E731
    result, requests = await pi.run(
        script, "x" * 5_000_000, settings=settings, max_line_bytes=5_100_000
    )
    assert (result.state, len(requests[0].prompt)) == ("completed", 5_000_000)


@pytest.mark.extended
async def test_thousands_of_deltas_arrive_whole(pi):
    async with pi.open({"task": Reply(["12345"] * 2000)}) as (supervisor, _):
        seen = await collect(supervisor.spawn("task").events())
    assert "".join(event.text for event in seen if event.type == "text_delta") == "12345" * 2000


async def test_logs_of_long_output_are_removed_but_the_compile_cache_is_shared(pi, monkeypatch):
    monkeypatch.delenv("NODE_COMPILE_CACHE")
    script = {"task": [bash("seq 200000"), bash("ls $TMPDIR"), "ok"]}
    async with pi.open(script) as (supervisor, model):
        await supervisor.run("task")
        root = Path(model.env["TMPDIR"])
        assert "pi-bash-" in model.requests[-1].tool_results[-1]
        assert list(root.rglob("pi-bash-*")) == []
        assert any((root / "node-compile-cache").iterdir())


@pytest.mark.extended
async def test_cancelling_ends_a_command_and_what_it_detached(pi):
    command = "setsid sleep 150 & a=$!; (trap '' TERM; sleep 150) & echo $$ $a $!; sleep 150"
    async with pi.open({"task": bash(command)}) as (supervisor, model):
        child, pids = await start_command(supervisor)
        child.cancel()
        assert await survivors(child, pids) == []
    assert supervisor.usage.turns == len(model.requests) == 1


@pytest.mark.parametrize(
    ("ending", "state"), [extended("", "completed"), ("kill -KILL $PPID", "failed")]
)
async def test_a_daemon_ends_whether_pi_finishes_or_is_killed(pi, tmp_path, ending, state):
    command = f"nohup setsid sleep 150 >/dev/null 2>&1 & echo $! > pid; {ending}"
    result, _ = await pi.run({"task": [bash(command), "ok"]})
    assert (result.state, alive(int((tmp_path / "pid").read_text()))) == (state, False)
    assert result.leftovers == 1 or ending  # A killed Pi may leave its shell too.


async def test_a_pi_that_the_agent_starts_gets_neither_its_task_nor_its_pipes(pi):
    inner = f"{shlex.join(pi.command)} --no-session --print inner"
    script = {"task": [bash(inner), "outer answer"], "inner": "inner answer"}
    result, requests = await pi.run(script, Task("task", system_prompt="OUTER RULES"))
    briefed = [(request.prompt, "OUTER RULES" in request.system_prompt) for request in requests]
    assert briefed == [("task", True), ("inner", False), ("task", True)]
    assert (requests[-1].tool_results[0].strip(), result.output) == ("inner answer", "outer answer")


async def test_a_tool_that_ignores_abort_and_a_shutdown_that_hangs(pi, clock):
    ignore_abort = """new Promise(() => {
      signal.addEventListener("abort", () => fs.writeFileSync("heard", "abort"));
    })"""
    hang_in_shutdown = """
    process.stdin.on("end", () => fs.writeFileSync("heard", "EOF"));
    pi.on("session_shutdown", () => new Promise(() => setInterval(() => {}, 1000)));
    """
    extension = TOOL % ignore_abort + hang_in_shutdown
    script = {"task": Reply(calls=[Call("submit"), bash("echo $$; sleep 150")])}
    graces = Graces(abort=1000, exit=1000, terminate=0.1)
    async with (
        open_fifo("heard") as heard,
        pi.open(script, extension=extension, graces=graces) as (supervisor, _),
    ):
        child, pids = await start_command(supervisor)
        child.cancel()
        for rung in ("abort", "EOF"):
            await read_until(heard, rung)
            clock.jump(1000)
        assert await survivors(child, pids) == []


async def test_a_command_does_not_leak_when_pi_is_frozen_and_must_be_killed(pi, clock, end_pause):
    os.mkfifo("frozen")
    command = f"echo $$; {PAUSE}; kill -STOP $PPID; echo > frozen; sleep 150"
    graces = Graces(abort=0.1, exit=0.1, terminate=0.1)
    async with pi.open({"task": bash(command)}, graces=graces) as (supervisor, _):
        child = supervisor.spawn(Task("task", timeouts=Timeouts(tool=60)))
        await until(child, events.ToolUpdated, lambda event: event.preview.endswith("\n"))
        end_pause()
        await trio.Path("frozen").read_text()
        await skip(clock, 60)
    [call] = child.tool_calls.values()
    assert (child.state, alive(child.pid), alive(int(call.preview))) == ("timed_out", False, False)
