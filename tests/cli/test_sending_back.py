"""The commands `merge` and `revise`, which work from the store."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import trio

from nursery_agents._values.context import state_folder
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, open_scripted_model
from tests.command_line import CLI, cli, results, variables
from tests.merge.support import play, subjects, text_of
from tests.support import bash, git, read_until, submit, wait_for_orphans
from tests.workspace.support import COMMIT, sh, users_state

pytestmark = pytest.mark.usefixtures("repository")
MERGE = ("merge", "--batch", "night", "--into", "all", "--verify")
KEEP_BOTH = "sed -i '/^[<=>]/d' a.txt"


async def batch(rows, *flags, expected=0):
    lines = [json.dumps({"key": key, "prompt": prompt}) for key, prompt in rows.items()]
    Path("../rows.jsonl").write_text("\n".join(lines))
    code, out, err = await cli("batch", "../rows.jsonl", "--name", "night", "--worktree", *flags)
    assert code == expected, err
    return {each["task"]["key"]: each for each in results(out)}


async def current():
    return {each.task.key: each for each in await Store().results(batch="night")}


async def test_a_revision_takes_the_rows_place_for_a_resume_and_a_merge(scripted):
    rows = {"x": "echo 1 > x", "idle": "true"}
    returns = {rows["x"]: ["echo 2 >> x", "echo 3 >> x"], "true": ["touch now"]}
    async with scripted(play(returns)) as agent:
        first = await batch(rows, "--verify", "true")
        assert (await cli("revise", "x", "More"))[0] == 0
        assert (await cli(*MERGE, "true"))[0] == 0
        assert (await cli("revise", "idle", "Do something"))[0] == 0
        code, out, _ = await cli("revise", first["x"]["id"], "Still more", "--json")
        assert agent.requests[-1].user_messages == (rows["x"], "More", "Still more")
        assert (code, json.loads(out)["changes"]["insertions"]) == (0, 3)
        agent.requests.clear()
        resumed = await batch(rows, "--verify", "true", "--resume")
        assert (resumed["x"]["id"], agent.requests) == (json.loads(out)["id"], [])
        assert (await cli(*MERGE, "true"))[0] == 0
        await cli("clean", "--batch", "night")
        git("gc", "--quiet", "--prune=now")
        resumed = await batch(rows, "--verify", "true", "--resume")
        assert resumed["x"]["changes"]["error"].endswith("its work is merged into all")
        assert (await cli(*MERGE, "true"))[0] == 0
    assert (subjects(), text_of("x")) == (["x", "x", "idle"], "1\n2\n3")


async def test_a_revision_that_fails_its_check_keeps_the_rejected_work_out(scripted):
    rows = {"x": "echo 1 > x"}
    async with scripted(play({rows["x"]: ["touch outside", "rm outside; echo 2 >> x"]})):
        await batch(rows, "--allow-path", "x", "--verify-tries", "1")
        code, _, err = await cli("revise", "x", "Go astray")
        assert (code, "x now counts as failed" in err) == (1, True)
        _, out, _ = await cli("status", "--batch", "night", "--failed")
        assert "reason  This task may change only x" in out
        code, out, _ = await cli(*MERGE, "true")
        assert (code, "left out x\n    it did not complete" in out) == (1, True)
        assert (await cli("revise", "x", "Come back"))[0] == 0
        assert (await cli(*MERGE, "true"))[0] == 0
    assert text_of("x") == "1\n2"


async def test_a_revision_that_the_provider_refuses_leaves_the_row_as_it_was(scripted):
    usual = play({})

    def script(request):
        return HttpError(402, "Insufficient credits") if request.turn >= 2 else usual(request)

    async with scripted(script) as agent:
        first = await batch({"x": "touch x"})
        code, _, err = await cli("revise", "x", "More")
        assert (code, "x keeps its earlier result" in err) == (1, True)
        agent.requests.clear()
        resumed = await batch({"x": "touch x"}, "--resume")
    assert (resumed["x"]["id"], agent.requests) == (first["x"]["id"], [])


async def test_the_variables_that_a_batch_had_are_named_and_those_it_hid_stay_hidden(scripted):
    check = 'test "$DB/$PROD" = test/'
    async with scripted(play({})):
        await batch({"x": "touch x"}, "--env", "DB=test", "--unset-env", "PROD", "--verify", check)
        env = {"DB": "prod", "PROD": "yes"}
        for command in (("revise", "x", "Again"), (*MERGE, check)):
            code, _, err = await cli(*command, env=env)
            assert (code, "Add --env DB=VALUE." in err) == (2, True)
            code, _, err = await cli(*command, "--env", "DB=test", env=env)
            assert code == 0, err


async def test_rows_go_back_within_what_is_left_of_the_batchs_budget(scripted):
    rows = {name: f"echo {name} >> a.txt" for name in "xyz"}
    async with scripted(play({command: [KEEP_BOTH] for command in rows.values()})):
        await batch(rows, "--max-turns", "8", "-j", "1")
        code, out, err = await cli(*MERGE, "true")
        assert (code, "add --resolve" in err) == (1, True)
        assert out.endswith("1 row(s) in, 2 left out; 2 check(s)\n")
        code, out, _ = await cli(*MERGE, "true", "--resolve")
        assert (code, subjects(), "budget_exceeded" in out) == (1, ["x", "y"], True)
        code, _, err = await cli("revise", "x", "More")
        assert (code, "8 turns is used up" in err) == (2, True)
        code, _, err = await cli(*MERGE, "true", "--max-turns", "10")
        assert (code, "--max-turns goes with --resolve" in err) == (2, True)
        assert (await cli(*MERGE, "true", "--resolve", "--max-turns", "10"))[0] == 0
    assert text_of("a.txt") == "a\nx\ny\nz"
    assert (await current())["z"].task.continued_from is not None


async def test_a_row_that_the_input_no_longer_has_is_not_merged(scripted):
    async with scripted(play({})):
        await batch({"x": "touch x", "y": "touch y"})
        await batch({"x": "touch edited"}, "--resume")
        code, out, _ = await cli(*MERGE, "true")
    assert (code, "1 no longer in the batch's input" in out) == (0, True)
    assert git("diff", "--name-only", "main", "all") == "edited"


async def test_a_row_that_ran_again_is_not_merged_on_top_of_its_earlier_work(scripted):
    async with scripted(play({})):
        await batch({"x": "touch old"})
        await cli(*MERGE, "true")
        await batch({"x": "touch new"}, "--resume")
        code, out, _ = await cli(*MERGE, "true")
        assert (code, "all has its earlier work" in out, subjects()) == (1, True, ["x"])
        git("branch", "-D", "all")
        assert (await cli(*MERGE, "true"))[0] == 0
    assert git("diff", "--name-only", "main", "all") == "new"


async def test_a_commit_of_the_users_outlasts_a_revision_and_a_rerun(scripted):
    async with scripted(play({"touch old": ["touch more"]})):
        branch = (await batch({"x": "touch old"}))["x"]["changes"]["branch"]
        sh(f"git switch -q {branch}; {COMMIT} mine --allow-empty; git switch -q main")
        await cli("revise", "x", "More")
        await cli("clean", "--batch", "night")
        await batch({"x": "touch new"}, "--resume")
        await cli("clean", "--batch", "night")
    assert "mine" in git("log", "--all", "--format=%s")


async def test_what_cannot_be_merged_or_revised_is_refused_with_the_reason(scripted):
    async with scripted(play({})):
        await batch({"x": "touch x"})
        await cli("batch", "--name", "plain", stdin=b'{"key": "p", "prompt": "true"}')
        for command, expected, words in [
            (("merge", "--batch", "night", "--into", "main", "--verify", "true"), 2, "checked out"),
            (("merge", "--batch", "plain", "--into", "all", "--verify", "true"), 2, "--worktree"),
            (("merge", "--batch", "none", "--into", "all", "--verify", "true"), 1, "no batch"),
            ((*MERGE, " "), 2, "--verify is empty"),
            (("revise", "p", "More"), 1, "was not kept"),
            (("revise", "x", "two", "words"), 2, "in quotes"),
        ]:
            code, _, err = await cli(*command)
            assert (code, words in err) == (expected, True), err


async def test_real_pi_goes_on_with_the_same_server_key_tools_and_schema(model):
    def script(request):
        return submit(turn=request.turn) if request.turn % 2 else bash("echo more >> a.txt")

    schema = json.dumps({"type": "object", "properties": {"turn": {"type": "integer"}}})
    async with model({}), open_scripted_model(script) as server:
        flags = ["--model", "qwen", "--base-url", server.base_url, "--api-key-env", "QWEN"]
        flags += ["--tools", "bash", "--schema", schema, "--system-prompt", "Be brief."]
        with variables({"QWEN": server.api_key}):
            await batch({"x": "Edit"}, *flags, "--no-extensions")
        code, _, err = await cli("revise", "x", "More")
        assert (code, "Set QWEN" in err) == (2, True)
        code, out, err = await cli("revise", "x", "More", env={"QWEN": server.api_key})
    assert (code, json.loads(out)) == (0, {"turn": 3}), err
    first, *_, last = server.requests
    assert (last.user_messages, last.tools, last.model) == (("Edit", "More"), first.tools, "qwen")
    assert "Be brief." in last.system_prompt
    assert (await current())["x"].changes.summary == "1 file, +2 -0"


@pytest.mark.extended
@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "10")) // 10))
async def test_a_merge_that_is_killed_again_and_again_goes_on(seed, model, orphanage):
    rows = {f"row-{n}": f"touch {n}.txt" for n in range(12)}
    rows |= {"bad": "touch bad"} | {name: f"echo {name} >> a.txt" for name in "xyz"}
    returns = {rows["bad"]: ["rm bad; touch good"]} | {rows[name]: [KEEP_BOTH] for name in "xyz"}
    chance = random.Random(seed)
    command = [*CLI, *MERGE, "test ! -e bad", "--resolve"]

    def script(request):
        """Unlike `play`, this keeps no state, since a killed agent's request is made again."""
        commands = [request.prompt, *returns.get(request.prompt, ())]
        return "Done." if request.turn % 2 else bash(commands[min(request.turn, len(commands) - 1)])

    async with model(script):
        await batch(rows)
        before = users_state()
        for _ in range(8):
            process = await trio.lowlevel.open_process(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            async with process.stdout:
                await read_until(process.stdout, "check")
                await trio.sleep(chance.uniform(0, 3))
                process.kill()
                await process.wait()
            assert git("log", "--branches=all*", "--", "bad") == ""
        await trio.to_thread.run_sync(wait_for_orphans)
        code, out, err = await cli(*command[len(CLI) :])
    assert code == 0, out + err
    assert sorted(subjects()) == sorted(rows)
    assert sorted(text_of("a.txt").split()) == ["a", "x", "y", "z"]
    assert (users_state(), git("fsck", "--no-dangling")) == (before, "")
    # A kill can come between the making of a lock file and the first write, and leave it empty.
    left = [*state_folder().glob("worktrees/*/*")]
    assert [path for path in left if path.suffix != ".lock" or path.stat().st_size] == []
    assert git("for-each-ref", "refs/nursery-agents") == ""
