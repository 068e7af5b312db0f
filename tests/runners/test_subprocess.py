"""Misbehaving children, as real processes."""

import json
import os
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents import ChildFinishedError, Task, Timeouts, events, open_supervisor
from nursery_agents.runners import Graces, SubprocessRunner, _capacity
from nursery_agents.runners._pi import protocol_agent
from tests.support import ANSWER, collect, fake, run_one, skip, states, until, until_state


async def test_the_child_gets_its_own_group_and_its_prompt_on_stdin_only(tmp_path, monkeypatch):
    monkeypatch.setenv("HIDDEN", "1")
    runner = fake(
        """
        seen = [accept(), sys.argv[2:], dict(os.environ), os.getcwd(), os.getpgrp()]
        open(os.path.join(os.environ["TMPDIR"], "litter"), "w").close()
        say(json.dumps(seen)); settle(); serve()
        """,
        env={"A": "runner", "B": "runner"},
    )
    (tmp_path / "work").mkdir()
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn(Task("secret plan", cwd="work", env={"B": "task", "HIDDEN": None}))
        online = supervisor.spawn(Task("task", env={"PI_OFFLINE": None}))
    prompt, argv, env, cwd, group = json.loads(child.result.output)
    assert (prompt, argv[:3]) == ("secret plan", ["--mode", "rpc", "--no-session"])
    assert "secret" not in " ".join(argv)
    assert (cwd, group) == (str(tmp_path / "work"), child.pid)
    assert [env.get(name) for name in ["A", "B", "HIDDEN", "PI_OFFLINE"]] == [
        *("runner", "task", None, "1")
    ]
    assert not os.path.exists(env["TMPDIR"])
    assert "PI_OFFLINE" not in json.loads(online.result.output)[2]
    assert (child.result.runtime, child.result.exit_code) == ("subprocess-rpc", 0)


@pytest.mark.parametrize(
    ("runner", "task", "words"),
    [
        (SubprocessRunner(["no-such-pi"]), Task("task"), "'no-such-pi'.*install-pi"),
        (fake(ANSWER), Task("task", cwd="nowhere"), "no such working folder.*nowhere"),
        (fake(ANSWER), Task("task", model="a\0b"), "null byte"),
        (fake(ANSWER), Task("task", env={"BIG": "x" * 3_000_000}), "too long"),
    ],
)
async def test_spawn_failures(runner, task, words):
    result = await run_one(runner, task)
    assert states(result) == ["queued", "starting", "failed"]
    assert (result.stop_reason, result.exit_code) == ("spawn_error", None)
    with pytest.raises(Exception, match=words):
        result.check()


async def test_a_child_cancelled_before_its_start_never_spawns(tmp_path):
    runner = fake("open(accept(), 'w').close(); serve()", max_boots=1)
    async with open_supervisor(runner=runner) as supervisor:
        at_once, booting, behind = map(supervisor.spawn, ["at-once", "booting", "behind"])
        at_once.cancel()
        await until_state(booting, "starting")
        supervisor.shutdown()
    for child in (at_once, behind):
        assert (states(child.result), child.pid) == (["queued", "cancelled"], None)
        assert not (tmp_path / child.task.prompt).exists()


@pytest.mark.parametrize(
    "ticks",
    [*range(0, 12, 2), *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, 12, 2))],
)
async def test_a_cancellation_at_any_point_of_the_spawn_leaks_nothing(ticks):
    descriptors = psutil.Process().num_fds()
    async with open_supervisor(runner=fake("accept(); serve()")) as supervisor:
        child = supervisor.spawn("task")
        await trio.sleep(ticks * ticks / 2000)
        child.cancel()
    assert child.state == "cancelled"
    assert psutil.Process().num_fds() == descriptors


@pytest.mark.parametrize(
    ("source", "reason", "code", "words"),
    [
        ("accept(); say('so far')", "early_exit", 0, "code 0 before it settled"),
        ("accept(); say('so far'); emit('agent_end')", "early_exit", 0, "before it settled"),
        (
            "accept(); delta('so far'); note('Error: a'); sys.exit(3)",
            "nonzero_exit",
            3,
            ": Error: a",
        ),
        ("accept(); say('so far'); os.kill(os.getpid(), 9)", "nonzero_exit", -9, "signal 9"),
        ("accept(); say('so far'); raw(b'{\"ty')", "early_exit", 0, "middle of a line"),
    ],
)
async def test_exit_before_settlement(source, reason, code, words):
    result = await run_one(fake(source))
    assert (result.state, result.stop_reason, result.exit_code) == ("failed", reason, code)
    assert result.output == "so far"
    assert words in result.error


@pytest.mark.parametrize(
    ("then", "code"),
    [("os._exit(0)", 0), ("os._exit(7)", 7), ("raw(b'junk\\n'); serve()", 0), ("hang()", 143)],
)
async def test_settlement_before_exit_keeps_the_result(then, code):
    graces = Graces(exit=0.1 if then == "hang()" else 1000)
    result = await run_one(fake(f"accept(); say('done'); settle(); {then}", graces=graces))
    assert (result.state, result.output, result.exit_code) == ("completed", "done", code)


async def test_what_comes_during_the_drain_is_counted_but_is_not_the_answer():
    result = await run_one(fake("accept(); say('done'); settle(); serve(); say('late')"))
    assert (result.output, result.usage.turns) == ("done", 2)


@pytest.mark.parametrize(
    ("first", "then", "limit"),
    [
        ("delta('x')", "hang()", "start"),
        ("accept(); delta('x')", "serve()", "idle"),
        ("accept(); delta('x'); os.close(1)", "serve(abort=False)", "idle"),
        ("accept(); delta('x')", "while True: note('stderr is no progress')", "idle"),
        ("accept(); delta('x')", "while True: delta('x')", "run"),
    ],
)
async def test_each_timeout(first, then, limit, clock):
    os.mkfifo("ready")
    source = f"{first}; open('ready', 'w').close()\n{then}"
    async with open_supervisor(runner=fake(source, graces=Graces(abort=0.1, exit=0.1))) as sup:
        child = sup.spawn(Task("task", timeouts=Timeouts(**{limit: 100})))
        await until(child, events.TextDelta)
        await trio.Path("ready").read_text()
        clock.jump(100.1)  # The child is given that tenth of a second back, and may use it.
    assert (child.state, child.result.stop_reason) == ("timed_out", f"{limit}_timeout")


@pytest.mark.parametrize("timeouts", [Timeouts(start=100), Timeouts(idle=100), Timeouts(run=100)])
async def test_a_stalled_event_loop_does_not_time_out_a_healthy_child(timeouts, mock_clock):
    mock_clock.rate = 1
    os.mkfifo("go")
    os.mkfifo("answering")
    before, after = ("pass", "accept()") if timeouts.start else ("accept()", "pass")
    source = f"""
        {before}; delta('ready'); open('go').read(); {after}
        open('answering', 'w').close(); say('x' * 300_000); settle()
    """
    async with open_supervisor(runner=fake(source)) as supervisor:
        child = supervisor.spawn(Task("task", timeouts=timeouts))
        await until(child, events.TextDelta)
        # The event loop does not run again until the clock has jumped.
        Path("go").write_text("")
        Path("answering").read_text()
        mock_clock.jump(200)
    assert child.state == "completed"


async def test_malformed_json_fails_with_an_excerpt_and_the_likely_cause():
    result = await run_one(
        fake("accept(); raw(b'\\x1b[31mLoading' + b'.' * 999 + b'\\n'); serve()")
    )
    assert result.stop_reason == "protocol_error"
    assert "\\x1b[31mLoading" in result.error
    assert "extension" in result.error
    assert "allow_stray_lines" in result.error


async def test_a_line_over_25_mib_fails_before_it_ends():
    runner = fake("accept(); raw(b'x' * (25 * 2**20 + 1)); serve()", graces=Graces(abort=0.1))
    result = await run_one(runner)
    assert result.stop_reason == "protocol_error"
    assert "26,214,400 bytes" in result.error


async def test_a_line_under_the_limit_and_an_agent_end_over_it_pass():
    source = "accept(); say('x' * 24 * 2**20); emit('agent_end', m='x' * 40 * 2**20); settle()"
    result = await run_one(fake(source))
    assert (result.state, len(result.output)) == ("completed", 24 * 2**20)


async def test_stderr_is_drained_and_its_tail_kept():
    source = "sys.stderr.buffer.write(b'\\xff' * 5_000_000); sys.stderr.flush(); " + ANSWER
    result = await run_one(fake(source))
    assert result.state == "completed"
    assert len(result.stderr) == 64 * 1024
    assert result.stderr.endswith("\ufffdprompt\nEOF\n")


async def test_a_child_that_never_reads_stdin(clock):
    async with open_supervisor(runner=fake("delta('x'); hang()")) as supervisor:
        child = supervisor.spawn(Task("x" * 5_000_000, timeouts=Timeouts(start=100)))
        await until(child, events.TextDelta)
        await skip(clock, 100)
    assert child.result.stop_reason == "start_timeout"


async def test_a_child_that_stops_reading_stdin_releases_whoever_steers_it():
    runner = fake("accept(); hang()", graces=Graces(abort=0.1, exit=0.1))
    async with open_supervisor(runner=runner, timeouts=Timeouts(idle=0.2)) as supervisor:
        child = supervisor.spawn("task")
        with pytest.raises(ChildFinishedError):
            await child.steer("x" * 5_000_000)
    assert child.result.stop_reason == "idle_timeout"


async def test_unread_answers_to_dialogs_do_not_pile_up():
    source = "accept()\nwhile True: emit('extension_ui_request', id='u', method='confirm')"
    result = await run_one(fake(source, graces=Graces(abort=0, exit=0)))
    assert result.error == "Pi has stopped reading its stdin"


async def test_a_cancelled_write_still_sends_a_whole_line():
    os.mkfifo("go")
    async with open_supervisor(runner=fake("accept(); open('go').read(); serve()")) as supervisor:
        child = supervisor.spawn("task")
        await until_state(child, "running")
        with trio.move_on_after(0.2) as scope:
            await child.steer("x" * 1_000_000)
        child.cancel()
        await trio.Path("go").write_text("")
    assert scope.cancelled_caught
    assert child.result.stderr.split() == ["prompt", "steer", "clear_queue", "abort", "EOF"]


@pytest.mark.parametrize("max_boots", [None, 3])
async def test_boots_are_admitted_one_per_core_in_order(max_boots, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(_capacity, "_LONGEST_BOOT", 1000)
    runner = fake("accept(); serve()", max_boots=max_boots)
    async with open_supervisor(runner=runner, max_concurrency=16) as supervisor:
        stream = supervisor.events()
        children = [supervisor.spawn("task") for _ in range(16)]
        for child in children:
            await until_state(child, "running")
        supervisor.shutdown()
    booting, most, order = set(), 0, []
    for event in await collect(stream):
        if event.type == "state_changed" and event.state == "starting":
            booting.add(event.child_id)
            order.append(event.child_id)
            most = max(most, len(booting))
        elif event.type == "state_changed":
            booting.discard(event.child_id)
    assert most == (max_boots or 2)
    assert order == [child.id for child in children]


async def test_a_stuck_boot_does_not_hold_up_the_rest(monkeypatch):
    monkeypatch.setattr(_capacity, "_LONGEST_BOOT", 0.1)
    runner = fake(f"os.environ.get('STUCK') and hang(); {ANSWER}", max_boots=1)
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn(Task("task", env={"STUCK": "1"})) as stuck:
            assert (await supervisor.run("task")).state == "completed"
            assert stuck.state == "starting"


LOCKED_THE_FIRST_TIME = """
    if not os.path.exists("tried"):
        open("tried", "w").close()
        folder = os.environ["PI_CODING_AGENT_DIR"]
        note(f"Error: Lock file is already being held\\n  file: '{folder}'")
        sys.exit(1)
    say(accept()); settle(); serve()
"""


async def test_a_process_that_found_a_lock_is_replaced_and_gets_the_same_prompt():
    result = await run_one(fake(LOCKED_THE_FIRST_TIME))
    assert (result.state, result.output, result.exit_code) == ("completed", "task", 0)


async def test_a_child_can_be_cancelled_between_two_processes(monkeypatch):
    monkeypatch.setattr(protocol_agent, "_LOCK_WAITS", [1000])
    is_waiting, sleep = trio.Event(), trio.sleep

    async def noted_sleep(seconds):
        if seconds == 1000:
            is_waiting.set()
        await sleep(seconds)

    monkeypatch.setattr(trio, "sleep", noted_sleep)
    descriptors = psutil.Process().num_fds()
    async with open_supervisor(runner=fake(LOCKED_THE_FIRST_TIME)) as supervisor:
        child = supervisor.spawn("task")
        await is_waiting.wait()
        child.cancel()
    assert (child.state, psutil.Process().num_fds()) == ("cancelled", descriptors)


@pytest.mark.parametrize(
    "options",
    [{"command": "pi"}, {"command": []}, {"args": "-x"}, {"max_line_bytes": 1}, {"graces": 2}],
)
def test_mistaken_options_raise_at_the_call(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        SubprocessRunner(**options)


@pytest.mark.extended
async def test_a_prompt_reader_keeps_up_with_a_flood():
    flood = "[(delta('x'), emit('keeps_them_apart')) for _ in range(15_000)]"
    runner = fake(f"accept(); {flood}; say('ok'); settle(); serve()")
    async with open_supervisor(runner=runner) as supervisor:
        seen = await collect(supervisor.spawn("task").events(buffer_bytes=1_000_000))
    assert sum(event.type == "text_delta" for event in seen) == 15_000
