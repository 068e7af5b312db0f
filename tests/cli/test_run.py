import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import cattrs
import pytest

from nursery_agents import Result
from nursery_agents.testing import Call, Reply, open_scripted_model
from tests.command_line import CLI, cli
from tests.support import ANSWER, alive, fake_command, using


async def test_the_answer_goes_to_stdout_and_progress_to_stderr(pi):
    calls = [Call("bash", {"command": "true"}), Call("read", {})]
    script = {"Look": [Reply("Looking.", calls=calls), "All well."]}
    async with open_scripted_model(script) as model:
        code, out, err = await cli("run", "Look", env={**model.env, **using(pi.command)})
    assert (code, out) == (0, "All well.\n")
    assert "Looking.\n> bash: true\n" in err
    assert "tool error: - path: missing\n" in err
    assert "scripted/scripted-1, 240 tokens" in err


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ("--runtime auto", 0, "ran as subprocess-rpc: extensions would load"),
        ("--runtime auto --no-extensions", 0, "ran as in-process-sdk"),
        pytest.param(
            *("--runtime auto --no-extensions --isolated", 0),
            "subprocess-rpc: the task is isolated",
            marks=pytest.mark.extended,
        ),
        pytest.param("--runtime sdk --share-extensions", 0, "finished", marks=pytest.mark.extended),
        ("--runtime sdk", 1, "e.js would load"),
        ("--runtime thread", 2, "subprocess"),
    ],
)
async def test_the_runtime_is_chosen_by_flags_and_named(model, flags, code, words):
    async with model({"task": "ok"}) as served:
        (served.agent_dir / "extensions").mkdir()
        (served.agent_dir / "extensions/e.js").write_text("export default () => {};")
        ended, _, err = await cli("run", "task", *flags.split())
    assert (ended, words in err) == (code, True), err


async def test_flags_fill_the_task_and_json_is_the_result(pi, tmp_path):
    def script(request):
        if request.turn == 0:
            return Call("bash", {"command": 'echo "$PWD $A ${B-unset}"'})
        return (
            f"{request.tools} {request.system_prompt.count('Be brief')} {request.tool_results[0]}"
        )

    (tmp_path / "work").mkdir()
    flags = "--json --quiet --cwd work --thinking low --env A=x=y --unset-env B --key k"
    flags += " --idle-timeout 50 --run-timeout inf --start-timeout 70 --tool-timeout 80"
    async with open_scripted_model(script) as model:
        code, out, err = await cli(
            *["run", *flags.split(), "--model", model.name, "--tools", "bash, read"],
            *["--system-prompt", "Be brief", "--metadata", '{"row": 1}'],
            env={**model.env, **using(pi.command), "B": "1"},
            stdin="\ufeffFrom stdin ü".encode(),
        )
    result = cattrs.structure(json.loads(out), Result)
    assert (code, err) == (0, "")
    assert result.output == f"('bash', 'read') 1 {tmp_path / 'work'} x=y unset\n"
    task = result.task
    assert (task.prompt, task.key, task.metadata) == ("From stdin ü", "k", {"row": 1})
    assert task.timeouts == {"start": 70, "idle": 50, "run": None, "tool": 80}


async def test_pis_warning_about_an_unknown_model_id_is_shown(pi):
    async with open_scripted_model({"hi": "ok"}) as model:
        env = {**model.env, **using(pi.command)}
        _, _, err = await cli("run", "hi", "--model", "scripted/typo", env=env)
    assert "pi: Warning:" in err


@pytest.mark.parametrize(
    ("source", "flags", "code", "words"),
    [
        ("accept(); say('so far'); os._exit(3)", [], 1, "failed (nonzero_exit)"),
        # The idle timeout begins with `accept`, so it cannot come before the text.
        ("delta('so far'); accept(); serve()", ["--idle-timeout", "0.1"], 124, "idle_timeout"),
        ("accept(); raw(b'x\\n'); say('so far'); settle()", ["--allow-stray-lines"], 0, "note: x"),
    ],
)
async def test_exit_codes(source, flags, code, words):
    outcome = await cli("run", "task", *flags, env=using(fake_command(source)))
    assert outcome[:2] == (code, "so far\n")
    assert words in outcome[2]


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        ([], b"", "prompt is empty"),
        ([], "hi".encode("utf-16"), "must be UTF-8"),
        (["hi", "--nope"], b"", "--nope"),
        (["two", "words"], b"", "in quotes"),
        (["hi", "--idle-timeout", "0"], b"", "above 0"),
        (["hi", "--env", "A"], b"", "--env A has no =VALUE"),
        (["hi", "--setup", "true"], b"", "--setup goes with --worktree"),
        (["hi", "--worktree", "--detach"], b"", "neither --session nor --detach"),
        (["hi", "--max-cost", "0"], b"", "above 0"),
        (["hi", "--metadata", "{"], b"", "not JSON"),
        (["hi", "--tools", "read", "--no-tools"], b"", "not both"),
    ],
)
async def test_wrong_usage_exits_with_2(arguments, stdin, words):
    code, out, err = await cli("run", *arguments, stdin=stdin, env=using(fake_command(ANSWER)))
    assert (code, out) == (2, "")
    assert words in err
    assert "Traceback" not in err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_signals_run_the_ladder(number):
    env = {**os.environ, **using(fake_command("accept(); serve()"))}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*CLI, "run", "task", "--json"], env=env, text=True, **pipes) as process:
        pid = int(process.stderr.readline().split()[-1].rstrip(")"))
        process.send_signal(number)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["cancelled_by"]) == (130, number.name)
    assert result["stderr"].split() == ["prompt", "clear_queue", "abort", "EOF"]
    assert not alive(pid)


def test_an_agents_text_cannot_drive_the_terminal():
    source = r"""
    accept(); text = "\x1b]0;title\x07[bold]x"
    emit("tool_execution_start", toolCallId="1", toolName="bash", args={"command": text})
    delta(text); say(text); settle(); serve()
    """
    ours, theirs = pty.openpty()
    env = {**os.environ, **using(fake_command(source)), "TERM": "xterm"}
    shown = b""
    with subprocess.Popen([*CLI, "run", "task"], env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):
            while data := screen.read(4096):
                shown += data
    assert shown.count(rb"\x1b]0;title\x07[bold]x") >= 2
    assert b"\x1b]0;" not in shown


@pytest.mark.parametrize(
    ("shell", "code", "out", "words"),
    [
        ('"$@" 2>&-', 0, "done\n", ""),
        ('"$@" >&-', 2, "", "stdout is closed"),
        ('mkdir gone; cd gone; rmdir ../gone; "$@"', 2, "", "no longer exists"),
    ],
)
def test_a_closed_stream_or_a_deleted_folder(shell, code, out, words):
    env = {**os.environ, **using(fake_command(ANSWER))}
    argv = ["sh", "-c", shell, "sh", *CLI, "run", "task"]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (code, out)
    assert words in done.stderr
