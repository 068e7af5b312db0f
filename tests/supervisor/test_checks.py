import os
from pathlib import Path

import pytest
import trio

from nursery_agents import ChildFinishedError, Task, Timeouts, events, open_supervisor
from nursery_agents.testing import HttpError, ScriptedRunner
from tests.support import Review, alive, collect, recall, run_one, skip, states, submit, until

RECALL = ScriptedRunner(recall)


async def test_a_commands_failure_goes_back_to_the_agent_until_the_tries_are_used():
    task = Task("a", verify="echo out $X; echo err >&2; exit 3", verify_tries=2, env={"X": "x"})
    async with open_supervisor(runner=RECALL) as supervisor:
        child = supervisor.spawn(task)
        checks = [event for event in await collect(child.events()) if event.type == "checked"]
    result = child.result
    assert states(result) == ["queued", "starting", "running", "settling", "failed"]
    assert (result.stop_reason, result.usage.turns) == ("verify_failed", 2)
    assert "out x\nerr\n(exit code 3)" in result.output
    assert result.error.endswith("out x\nerr\n(exit code 3)")
    assert [check.passed for check in checks] == [False, False]


async def test_a_command_gets_the_answer_and_only_the_end_of_its_output_is_kept():
    verify = 'seq 1000000; grep -q "|" "$NURSERY_AGENTS_ANSWER_FILE"'
    result = await run_one(RECALL, Task("a", verify=verify))
    assert (result.state, result.usage.turns) == ("completed", 2)
    assert "\n1000000\n" in result.output
    assert len(result.output) < 20_000


async def test_a_check_whose_program_is_missing_fails_without_another_try():
    result = await run_one(RECALL, Task("a", verify=["no-such-program"]))
    assert (result.stop_reason, result.usage.turns) == ("verify_failed", 1)
    assert "could not run no-such-program" in result.error


@pytest.mark.parametrize("ending", ["pass", "cancel", "timeout"])
async def test_nothing_that_a_check_starts_outlives_the_child(ending, orphanage, clock):
    os.mkfifo("pid")
    # The pid is written only once the process has left the check's group, which a cancel kills.
    verify = "echo $(setsid sh -c 'echo $$; exec sleep 1000 >&- 2>&-' &) > pid"
    if ending != "pass":
        verify += "; sleep 1000"
    timeouts = Timeouts(idle=100, run=500)
    async with open_supervisor(runner=RECALL) as supervisor:
        child = supervisor.spawn(Task("a", verify=verify, timeouts=timeouts))
        pid = int(await trio.Path("pid").read_text())
        if ending == "cancel":
            assert (child.state, child.status) == ("running", "verifying")
            child.cancel()
        elif ending == "timeout":
            await skip(clock, 200)  # The idle timeout does not count during a check.
            assert (child.state, child.status) == ("running", "verifying")
            await skip(clock, 300)
    expected = {"pass": "finished", "cancel": "cancelled", "timeout": "run_timeout"}[ending]
    assert (child.result.stop_reason, alive(pid)) == (expected, False)
    assert child.result.leftovers >= 1


@pytest.mark.parametrize(
    ("outcome", "told"),
    [("too low", "too low"), (False, "no reason"), ("", "no reason"), (KeyError("k"), "KeyError")],
)
async def test_a_function_sees_the_typed_answer_and_can_refuse_it(outcome, told):
    async def verify(work):
        seen.append((work.cwd, work.value))
        if work.value.score == 0:
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        return True

    seen = []
    runner = ScriptedRunner(lambda r: submit(score=r.turn, notes=list(r.user_messages[1:])))
    result = await run_one(runner, Task("a", output_type=Review, verify=verify))
    assert seen == [(Path.cwd(), Review(0)), (Path.cwd(), result.value)]
    assert told in result.value.notes[0]


async def test_a_slow_check_is_not_idleness_but_counts_towards_the_run(autojump_clock):
    async def verify(work):
        await trio.sleep(40)
        return "again"

    result = await run_one(RECALL, Task("a", verify=verify, timeouts=Timeouts(idle=1, run=100)))
    assert (result.stop_reason, result.usage.turns, trio.current_time()) == ("run_timeout", 3, 100)


async def test_a_failed_agent_is_not_checked():
    result = await run_one(ScriptedRunner({"a": HttpError(400)}), Task("a", verify="touch ran"))
    assert (result.stop_reason, Path("ran").exists()) == ("model_error", False)


async def test_steering_during_a_check_waits_for_its_outcome(autojump_clock):
    async def verify(work):
        await trio.sleep(10)
        return None if "hint" in work.value else "no"

    async with open_supervisor(runner=RECALL) as supervisor:
        child = supervisor.spawn(Task("a", verify=verify))
        await until(child, events.Activity)
        await child.steer("hint")
        await trio.sleep(1)
        with pytest.raises(ChildFinishedError):
            await child.steer("too late")
    assert child.result.value.endswith("|hint")


@pytest.mark.parametrize("verify", [lambda work: (yield), "", [], 3, "a\0"])
def test_a_bad_check_raises_at_the_call(verify):
    with pytest.raises((TypeError, ValueError), match=r"command|generator"):
        Task("a", verify=verify)
