"""A secret that an agent prints reaches no file and no output, while the agent still sees it."""

import json
import logging
import os
import stat
from pathlib import Path
from typing import Annotated

import attrs
import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents._values.context import state_folder
from nursery_agents.runners import ChildRunner, RayRunner, SdkRunner, SubprocessRunner
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner, open_scripted_model
from tests.command_line import cli, cli_process, results
from tests.ray_cluster import ON_RAY
from tests.support import (
    ANSWER,
    bash,
    collect,
    fake,
    fake_command,
    git,
    obey,
    relay,
    run_one,
    subagent,
    submit,
    using,
    write_extension,
)

KEY, TOKEN = "sk-made-up-4f9a7c21e8b3d605", "made-up-token-91c4e07b55d2"
BOTH = f"{KEY} {TOKEN}"
PRINT_BOTH = "echo $MY_API_KEY $DB_TOKEN"
MASKS = "[secret:MY_API_KEY] [secret:DB_TOKEN]"
# These are all stretches of twelve characters of either secret.
PIECES = [s[start : start + 12] for s in (KEY, TOKEN) for start in range(len(s) - 11)]


def leaks(text):
    return any(piece in text for piece in PIECES)


def show_secrets(request):
    """Play an agent that shows both secrets in every way that reaches its supervisor."""
    if request.prompt.startswith("refused"):
        return HttpError(400, f"bad key {BOTH}")
    if request.prompt.startswith("cut short"):
        return Reply(["it is ", KEY[:20]], end="length")
    if request.prompt.startswith("below"):
        return BOTH
    if len(request.user_messages) > 1:
        is_told = request.tool_results[-1] != "removed\n"
        return bash("rm -f leak.txt; echo removed") if is_told else Reply([*f"so {BOTH}"])
    steps = [
        HttpError(500, f"down for {BOTH}") if not request.attempt else bash(PRINT_BOTH),
        bash("env >&2; exit 1"),
        bash(f"{PRINT_BOTH}; printf %01960d 0"),  # The preview begins inside the key.
        bash('printf %s ${MY_API_KEY:0:20}; read < "$HALF_SEEN"; echo ${MY_API_KEY:20}'),
        Call("write", {"path": "leak.txt", "content": BOTH}),
        Call("read", {"path": "leak.txt"}),
        Call("read", {"path": 7, "why": BOTH}),
        subagent(f"below {BOTH}"),
        Reply([*f"so {BOTH}"]),
    ]
    return steps[request.turn]


@pytest.mark.usefixtures("repository")
@pytest.mark.parametrize(
    ("runtime", "run_cli"),
    [pytest.param("subprocess", cli_process, marks=pytest.mark.extended), ("sdk", cli)],
    ids=["subprocess", "sdk"],
)
async def test_a_planted_secret_is_in_no_output_and_no_file_but_pis_session(
    model, runtime, run_cli, monkeypatch, tmp_path, temp_root, capfd, caplog
):
    for logger in ("nursery_agents", "nursery_agents.text"):
        caplog.set_level(logging.DEBUG, logger)
    # A command waits on this FIFO until Pi has sent an update that ends in the middle of the key.
    os.mkfifo(tmp_path / "half-seen")
    monkeypatch.setenv("HALF_SEEN", str(tmp_path / "half-seen"))
    monkeypatch.setenv("MY_API_KEY", KEY)
    flags = ["--runtime", runtime, "--delegate", "--share-extensions"]
    if runtime == "sdk":  # A shared host takes no variable of a task's own.
        monkeypatch.setenv("DB_TOKEN", TOKEN)
    else:
        flags += ["--env", f"DB_TOKEN={TOKEN}"]
    rows = "".join(f"{word} {BOTH}\n" for word in ("work", "refused", "cut short")).encode()
    batch = ["batch", *flags, "--worktree", "--key", "{prompt}", "--setup", f"echo {BOTH}"]
    batch += ["--verify", f"{PRINT_BOTH}; cat $NURSERY_AGENTS_ANSWER_FILE; exit 1"]
    batch += ["--verify-tries", "2", "--name", "night"]
    said = []

    async def command(*arguments, stdin=b""):
        _, stdout, stderr = await run_cli(*arguments, stdin=stdin)
        said.append(stdout + stderr)
        assert said[-1]
        return stdout

    async with model(show_secrets) as served:
        write_extension(
            served,
            """const both = `${process.env.MY_API_KEY} ${process.env.DB_TOKEN}`;
            pi.on("agent_start", (_, ctx) => { console.error(both); ctx.ui.notify(both); });
            pi.on("tool_execution_update", ({ partialResult }) => {
              if (partialResult.content[0]?.text === both.slice(0, 20))
                fs.writeFileSync(process.env.HALF_SEEN, "\\n");
            });
            pi.on("agent_end", () => { throw new Error(both); });""",
        )
        await command(*batch, "--dry-run", stdin=rows)
        await command(*batch, "-o", tmp_path / "out.jsonl", stdin=rows)
        paid = len(served.requests)
        await command(*batch, "-o", tmp_path / "out.csv", "--resume", stdin=rows)
        await command(*batch, "--resume", stdin=rows)
        assert len(served.requests) == paid
        elsewhere = tmp_path / "elsewhere"
        elsewhere.mkdir()
        run = ["run", *flags, "--cwd", elsewhere, "--system-prompt", BOTH, "--key", BOTH]
        run += ["--metadata", json.dumps({KEY: TOKEN})]
        assert await command(*run, "--session", "s", f"work {BOTH}") == f"so {MASKS}\n"
        await command(*run, "--json", f"refused {BOTH}")
        (elsewhere / "leak.txt").unlink()
        seen_by_agent = served.requests[-2].tool_results
    children = json.loads(await command("status", "--json"))
    worker = next(child for child in children if child["prompt"].startswith("work"))
    for arguments in (["logs"], ["logs", "--json"], ["status"], ["attach"]):
        await command(*arguments, worker["id"])
    await command("status")
    await command("report", "--all", "-o", tmp_path / "report.html")
    await command("report", "-o", "-")
    await command("prune", "--dry-run", "--all")
    said.append(git("log", "--all", "--patch", "--decorate"))
    # In this process, the command line's logs and direct writes to a descriptor end up here.
    said += [*capfd.readouterr(), caplog.text]

    assert [text for text in said if leaks(text)] == []
    files = [
        f for top in (tmp_path, state_folder(), temp_root) for f in top.rglob("*") if f.is_file()
    ]
    assert [f.name for f in files if leaks(f.read_bytes().decode("latin-1"))] == ["s.jsonl"]
    assert (seen_by_agent[0], seen_by_agent[-1][-len(BOTH) :]) == (f"{BOTH}\n", BOTH)
    by_key = {r["task"]["key"]: r for r in results((tmp_path / "out.jsonl").read_text())}
    assert by_key[f"work {MASKS}"]["error"].startswith(f"check 2 of 2 failed: {MASKS}\nso {MASKS}")
    assert MASKS in by_key[f"refused {MASKS}"]["error"]
    assert by_key[f"cut short {MASKS}"]["output"] == "it is [secret:MY_API_KEY]"


@attrs.frozen
class Finding:
    text: str
    word: Annotated[str, "One word."] = attrs.field(
        default="", validator=attrs.validators.matches_re(r"[\w-]*")
    )


@pytest.mark.parametrize(
    "kind", [SubprocessRunner, pytest.param(SdkRunner, marks=pytest.mark.extended)]
)
async def test_a_typed_answer_is_masked_and_must_then_still_be_valid(pi, kind):
    script = {"task": [submit(text="", word=TOKEN), submit(text=f"it is {TOKEN}")]}
    task = Task("task", output_type=Finding)
    result, requests = await pi.run(script, task, kind=kind, env={"DB_TOKEN": TOKEN})
    assert result.value == Finding("it is [secret:DB_TOKEN]")
    assert "it contains a secret" in requests[-1].user_messages[-1]
    assert not leaks(repr(attrs.asdict(result)))


@pytest.mark.parametrize(
    "kind", [pytest.param(SubprocessRunner, marks=pytest.mark.extended), SdkRunner]
)
async def test_a_python_tool_gets_the_real_value_and_the_log_does_not(pi, kind, caplog):
    caplog.set_level(logging.DEBUG, "nursery_agents.text")
    given = []

    async def connect(token: str) -> str:
        given.append(token)
        raise ConnectionError(f"{token} was refused")

    script = relay(Call("connect", {"token": TOKEN}))
    async with pi.open(script, kind=kind, env={"DB_TOKEN": TOKEN}) as (supervisor, _):
        child = supervisor.spawn(Task(f"use {TOKEN}", tools=[connect]))
        shown = await collect(child.events())
    assert (given, child.result.value) == (
        [TOKEN],
        "ConnectionError: [secret:DB_TOKEN] was refused",
    )
    assert "Traceback" in caplog.text
    assert not leaks(caplog.text + repr([shown, child.preview, child.tool_calls]))


async def test_a_secret_that_is_hidden_from_the_agent_is_masked_too(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    task = Task("task", env={"MY_API_KEY": None})
    assert (await run_one(ScriptedRunner({"task": KEY}), task)).value == "[secret:MY_API_KEY]"


async def test_the_secrets_of_a_wrapped_runner_are_masked_also_in_stderr_and_partial_output():
    class Wrapper(ChildRunner):
        name = "wrapper"

        def open(self, launch):
            dies = "k = os.environ['DB_TOKEN']; accept(); delta('a ' + k[:-3]); sys.exit(k)"
            return fake(dies, env={"DB_TOKEN": TOKEN}).open(launch)

    result = await run_one(Wrapper())
    assert result.output == "a [secret:DB_TOKEN]"
    assert result.error.endswith("[secret:DB_TOKEN]")
    assert not leaks(repr(attrs.asdict(result)))


@ON_RAY
async def test_a_secret_that_only_a_node_has_is_masked_there(pi, cluster):
    async with open_scripted_model(obey) as model:
        runner = RayRunner(cluster.address, runner=model.runner(pi.command))
        task = Task("$ echo $NODE_TOKEN", verify="echo $NODE_TOKEN; exit 1", verify_tries=1)
        async with open_supervisor(runner=runner) as supervisor:
            result = await supervisor.run(task)
    assert result.output == "[secret:NODE_TOKEN]\n"
    assert result.error == "check 1 of 1 failed: [secret:NODE_TOKEN]\n(exit code 1)"


async def test_env_with_a_name_alone_takes_the_value_from_the_environment():
    says_length = "accept(); say(str(len(os.environ['DB_TOKEN']))); settle(); serve()"
    env = using(fake_command(says_length))
    run = ["run", "--quiet", "--runtime", "subprocess", "--env", "DB_TOKEN", "task"]
    assert await cli(*run, env={**env, "DB_TOKEN": TOKEN}) == (0, f"{len(TOKEN)}\n", "")
    code, _, error = await cli(*run, env=env)
    assert (code, "--env DB_TOKEN has no =VALUE" in error) == (2, True)
    code, _, error = await cli("run", "--env", TOKEN, "task", env=env)
    assert (code, leaks(error)) == (2, False)


async def test_only_its_owner_can_read_an_output():
    output = Path("out.jsonl")
    batch = ["batch", "--runtime", "subprocess", "-o", output]
    env = using(fake_command(ANSWER))
    for more in ([], ["--resume"]):
        assert (await cli(*batch, *more, env=env, stdin=b"a\nb\n"))[0] == 0
        assert stat.S_IMODE(output.stat().st_mode) == 0o600
        output.chmod(0o644)
