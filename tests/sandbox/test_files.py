"""What a whole sandbox lets its agent, set-up and check write and see."""

import os
from pathlib import Path

import attrs
import pytest

from nursery_agents import Sandbox, StopReason, Task, Worktree, events, open_supervisor
from nursery_agents.store import Store
from nursery_agents.testing import Reply
from tests.sandbox.pi_support import quoted
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF, run_shell
from tests.support import ANSWER, HANG, bash, fake, git, run_one, until

pytestmark = NEEDS_BUBBLEWRAP


@pytest.fixture
def work(tmp_path, monkeypatch):
    """Make the current folder one of its own, beside a home folder."""
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
async def test_writes_reach_only_the_folder_the_temporary_folder_and_write(pi, work, is_on):
    home = Path.home()
    for folder in (home / "allowed", work.parent / "other"):
        folder.mkdir()
    (home / "notes").write_text("mine")

    def write_all(name):
        folders = (work, home / "allowed", home, work.parent / "other")
        targets = quoted(*(folder / name for folder in folders))
        return f'touch {targets}; chmod 777 ~/notes; touch "$TMPDIR/{name}" && cat ~/notes'

    sandbox = Sandbox(write=["~/allowed"]) if is_on else False
    result, printed = await run_shell(
        pi, write_all("agent"), sandbox=sandbox, verify=write_all("check")
    )
    result.check()
    assert printed.endswith("mine")
    assert ((home / "notes").stat().st_mode & 0o777 == 0o777) != is_on
    for name in ("agent", "check"):
        assert (work / name).exists()
        assert (home / "allowed" / name).exists()
        assert (home / name).exists() != is_on
        assert (work.parent / "other" / name).exists() != is_on


@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
async def test_hide_and_the_store_are_out_of_sight_even_in_the_agents_folder(pi, work, is_on):
    for file in (work / "config/live.env", Path.home() / "diary/today", work / "config/open.txt"):
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"<{file.name}>")
    look = (
        "cat config/live.env config/open.txt ~/diary/today; head -c 6 agents.db; "
        "find agents.db-live -type s -printf '<socket>'; "
        "mv config moved && cat moved/live.env; true"
    )
    sandbox = Sandbox(hide=["config/live.env", "~/diary", "not-there"]) if is_on else False
    _, printed = await run_shell(pi, look, options={"store": "agents.db"}, sandbox=sandbox)
    assert "<open.txt>" in printed
    for secret in ("<live.env>", "<today>", "SQLite", "<socket>"):
        assert (secret in printed) != is_on
    assert (work / "config/live.env").exists() == is_on
    [status] = await Store("agents.db").children()
    assert (await Store("agents.db").result(status.id)).task.sandbox == sandbox


@ON_AND_OFF
async def test_a_siblings_worktree_and_temporary_folder_are_out_of_sight(
    pi, repository, temp_root, sandbox
):
    homes = Path(os.environ["XDG_STATE_HOME"], "nursery-agents/worktrees")
    script = {
        "sibling": [bash('echo "<work>" > draft; echo "<temporary>" > "$TMPDIR/draft"'), HANG],
        "look": [bash(f"find {quoted(homes, temp_root)} -name draft -exec cat {{}} +"), Reply("")],
    }
    async with pi.open(script) as (supervisor, _):
        sibling = supervisor.spawn(Task("sibling", worktree=Worktree("HEAD")))
        await until(sibling, events.ToolEnded)
        result = await supervisor.run(Task("look", worktree=Worktree("HEAD"), sandbox=sandbox))
        sibling.cancel()
    [printed] = [str(each["content"]) for each in result.messages if each["role"] == "toolResult"]
    assert ("<work>" in printed) == ("<temporary>" in printed) == (sandbox is False)


@pytest.mark.parametrize("is_on", [True, False], ids=["on", "off"])
async def test_a_path_in_the_checkout_is_hidden_in_the_worktree_too(repository, is_on):
    Path("ignored").write_text("secret")
    task = Task(
        "task",
        sandbox=Sandbox(hide=["ignored"]) if is_on else False,
        worktree=Worktree("HEAD", copy=["ignored"]),
        verify='! cat ignored && ! cat "$NURSERY_AGENTS_CHECKOUT/ignored" && cat a.txt',
        verify_tries=1,
    )
    result = await run_one(fake(ANSWER), task)
    assert result.stop_reason is (StopReason.FINISHED if is_on else StopReason.VERIFY_FAILED)


async def test_git_adds_all_but_the_hidden_files_of_the_users_checkout(repository):
    Path(".git/info/exclude").write_text("mine")
    for name in ("a [secret]", "mine", "new"):
        Path(name).write_text(name)
    task = Task("task", sandbox=Sandbox(hide=["a [secret]"]), verify="git add --all")
    async with open_supervisor(runner=fake(ANSWER), store="agents.db") as supervisor:
        (await supervisor.run(task)).check()
    assert git("diff", "--cached", "--name-only") == "new"
    assert Path(".git/info/exclude").read_text() == "mine"


@pytest.mark.parametrize("hidden", ["sub", "a.txt"])
async def test_hiding_what_git_tracks_is_refused_where_the_agent_could_commit(repository, hidden):
    task = Task("task", sandbox=Sandbox(hide=[Path.cwd() / hidden]))
    result = await run_one(fake(ANSWER), task)
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert "which git tracks" in result.error
    Path("other").mkdir()
    (await run_one(fake(ANSWER), attrs.evolve(task, cwd="other"))).check()


@ON_AND_OFF
async def test_a_failed_check_says_that_it_ran_in_a_sandbox(work, sandbox):
    task = Task("task", sandbox=sandbox, verify="false", verify_tries=1)
    assert ("ran in a sandbox" in (await run_one(fake(ANSWER), task)).error) == bool(sandbox)


async def test_a_missing_path_below_a_folder_with_a_sign_in_its_name_is_no_pattern(work):
    (work / "a$b").mkdir()
    task = Task("task", cwd=work / "a$b", sandbox=Sandbox(hide=["missing"]))
    (await run_one(fake(ANSWER), task)).check()


async def test_a_link_that_the_agent_makes_opens_nothing_to_its_check(pi, work):
    (work / "build").mkdir()
    result, _ = await run_shell(
        pi,
        "rmdir build && ln -s ~ build",
        sandbox=Sandbox(write=["build"]),
        verify="touch build/escaped",
    )
    assert result.stop_reason is StopReason.VERIFY_FAILED
    assert f"leads through the link {work / 'build'}" in result.error
    assert not (Path.home() / "escaped").exists()


@ON_AND_OFF
async def test_the_next_checks_answer_is_not_written_through_a_link(work, sandbox):
    kept = Path.home() / "kept"
    kept.write_text("mine")
    task = Task(
        "task",
        sandbox=sandbox,
        verify=f'ln -sf {quoted(kept)} "$NURSERY_AGENTS_ANSWER_FILE"; false',
        verify_tries=2,
    )
    result = await run_one(fake(f"accept(); say('first'); settle(); {ANSWER}"), task)
    assert "check 2 of 2 failed" in result.error
    assert kept.read_text() == "mine"


async def test_a_folder_behind_links_under_the_temporary_folder_is_reached(work):
    (work.parent / "shortcut").symlink_to("work")
    task = Task("task", cwd=work.parent / "shortcut", sandbox=Sandbox(), verify="touch checked")
    (await run_one(fake(f"open('made', 'w').close(); {ANSWER}"), task)).check()
    assert sorted(os.listdir(work)) == ["checked", "made"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"sandbox": Sandbox(write=["~/missing"])}, "which does not exist"),
        ({"sandbox": Sandbox(write=["/"])}, "all of /"),
        ({"sandbox": Sandbox(write=["{temp}"])}, "other agents' temporary folders"),
        ({"sandbox": Sandbox(hide=["*.pem"])}, "takes no pattern"),
        ({"sandbox": Sandbox(hide=["."])}, "hides the agent's own folder"),
        ({"sandbox": Sandbox(), "cwd": "../home"}, "your whole home folder"),
    ],
)
async def test_a_sandbox_that_would_not_be_what_was_asked_is_refused(
    work, temp_root, fields, words
):
    if fields["sandbox"].write == ("{temp}",):
        fields = {"sandbox": Sandbox(write=[temp_root])}
    result = await run_one(fake(ANSWER), Task("task", **fields))
    assert result.stop_reason is StopReason.SPAWN_ERROR
    assert words in result.error
    assert result.exit_code is None
