"""Nothing that a sandboxed agent wrote runs outside, and no link of its making is followed."""

import base64
import shutil
from pathlib import Path

import pytest
import trio

from nursery_agents import Persistent, Sandbox, Task, merge, open_supervisor
from nursery_agents._values.context import state_folder
from nursery_agents._values.sandbox import Confinement
from nursery_agents._values.start_errors import CannotStartError
from nursery_agents._workspace.confinement import confined
from nursery_agents.process.sandbox.inputs import refuse_links_to_session
from nursery_agents.runners import Launch
from nursery_agents.runners._ray import packed_launch
from tests.sandbox.pi_support import quoted
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.sandbox.test_git_in_worktree import delegate
from tests.support import git, run_one, wait_for_orphans
from tests.workspace.support import (
    COMMIT,
    SHELL_AGENT,
    commit_all,
    completed,
    job,
    leftovers,
    refs,
    sh,
    show,
    work,
)
from tests.workspace.test_life import start_program

pytestmark = pytest.mark.usefixtures("repository")
SECRET = "made-up-contents-of-a-hidden-file"
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")


@pytest.fixture
def outside(tmp_path):
    """A folder that no sandbox shows."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "secret").write_text(SECRET)
    return folder


def add_filter():
    """The user's filter is a script of the project's."""
    commit_all("echo 'tr a-z A-Z' > filter.sh; echo '*.up filter=up' > .gitattributes")
    sh("git config filter.up.clean 'sh filter.sh'; git config filter.up.smudge 'sh filter.sh'")


def edit_filter(mark):
    """Return an agent's command that has the filter leave a mark if it can."""
    return f"echo {quoted(f'touch {quoted(mark)} 2>/dev/null; tr a-z A-Z')} > filter.sh"


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_an_edited_filter_runs_only_in_the_sandbox(outside, sandbox):
    add_filter()
    mark = outside / "mark"
    changes = await completed(
        f"{edit_filter(mark)}; echo text > new.up", sandbox=sandbox, verify="true"
    )
    assert (show(changes, "new.up"), mark.exists()) == ("TEXT", sandbox is False)
    mark.unlink(missing_ok=True)
    result = await work("cat new.up", base=changes.branch, sandbox=sandbox)
    assert (result.value, mark.exists()) == ("TEXT\n", sandbox is False)


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_a_merge_runs_an_edited_filter_or_driver_only_in_the_sandbox(outside, sandbox):
    add_filter()
    commit_all("echo true > driver.sh; echo 'a.txt merge=own' >> .gitattributes")
    git("config", "merge.own.driver", "sh driver.sh")
    marks = [outside / "of-filter", outside / "of-driver"]
    driver = quoted(f"touch {quoted(marks[1])}; true")
    first = f"{edit_filter(marks[0])}; echo a > a.up; echo {driver} > driver.sh; echo 1 > a.txt"
    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        results = [await supervisor.run(job(s, sandbox=sandbox)) for s in (first, "echo 2 > a.txt")]
        marks[0].unlink(missing_ok=True)
        for result in results:  # The second merge starts from the first result's files.
            merged = await merge(supervisor, [result], into="all", verify="true")
            assert len(merged.included) == 1
    assert [mark.exists() for mark in marks] == [sandbox is False] * 2


KILLED_IN_ITS_CHECK = """
import pathlib
from nursery_agents import Sandbox
from tests.workspace.support import work
async def main():
    async def verify(_):
        pathlib.Path({mark!r}).unlink(missing_ok=True)
        die()
    await work({step!r}, verify=verify, sandbox={sandbox})
trio.run(main)
"""


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
@pytest.mark.usefixtures("orphanage")
async def test_a_rescue_runs_an_edited_filter_only_in_the_sandbox(outside, sandbox):
    add_filter()
    mark = outside / "mark"
    step = f"{edit_filter(mark)}; echo text > new.up"
    program = KILLED_IN_ITS_CHECK.format(mark=str(mark), step=step, sandbox=sandbox)
    assert await (await start_program(program)).wait() == 9
    await trio.to_thread.run_sync(wait_for_orphans)
    await completed("true", sandbox=False)
    [branch] = refs().keys() - {"refs/heads/main"}
    assert git("show", f"{branch}:new.up") == "TEXT"
    assert mark.exists() == (sandbox is False)


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_a_hidden_repository_reaches_no_branch_through_an_alternate(outside, sandbox):
    hidden = sh(f"cd {quoted(outside)}; git init -q; git add .; {COMMIT} 1; git rev-parse HEAD")
    await work(
        f"echo {quoted(outside)}/.git/objects >> .git/objects/info/alternates\n"
        f"echo {hidden} > .git/refs/heads/borrowed",
        sandbox=sandbox,
    )
    assert (SECRET in git("log", "--all", "--patch")) == (sandbox is False)


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_a_parents_config_and_links_do_not_act_outside_for_its_subagent(outside, sandbox):
    mark = outside / "mark"
    _, subagent = await delegate(
        f"echo '* filter=own' > .git/info/attributes; ln -s {quoted(outside)}/secret local\n"
        f"git config filter.own.smudge {quoted(f'touch {quoted(mark)} 2>/dev/null; cat')}",
        job("cat local", copy=["local"]),
        sandbox=sandbox,
    )
    assert (mark.exists(), subagent.output == SECRET) == (sandbox is False, sandbox is False)
    assert sandbox is False or "could not copy" in subagent.error


@NEEDS_BUBBLEWRAP
async def test_a_parents_git_folder_shows_and_changes_nothing_outside_for_its_subagent(outside):
    name = "ab" * 32
    large = f".git/lfs/objects/ab/ab/{name}"
    _, subagent = await delegate(
        f"ln -sf {quoted(outside)}/secret .git/info/exclude; ln -s {quoted(outside)} .git/lfs\n"
        f"git config core.hooksPath {quoted(outside)}",
        job(
            f"cat .git/info/exclude; cat {quoted(outside)}/secret || true; touch new\n"
            f"mkdir -p $(dirname {large}); touch {large}"
        ),
        sandbox=Sandbox(),
    )
    assert SECRET not in subagent.check().output
    assert [file.name for file in outside.iterdir()] == ["secret"]


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_a_git_file_does_not_send_a_subagents_branch_to_the_user(sandbox):
    _, subagent = await delegate(
        'rm -rf .git; echo "gitdir: $NURSERY_AGENTS_CHECKOUT/.git" > .git',
        job("touch new"),
        sandbox=sandbox,
    )
    assert any(subagent.id in name for name in refs()) == (sandbox is False)


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_git_stays_in_the_sandbox_of_a_worktree_that_is_kept(outside, sandbox):
    mark = outside / "mark"
    result = await work(
        "git init -q nested; echo '* filter=own' > .git/info/attributes\n"
        f"git config filter.own.smudge {quoted(f'touch {quoted(mark)} 2>/dev/null; cat')}",
        sandbox=sandbox,
        env={"OF_THE_TASK": "a value that is never stored"},
    )
    await completed("true", cwd=result.changes.folder, sandbox=False)
    assert mark.exists() == (sandbox is False)
    shutil.rmtree(result.changes.folder)
    await completed("true", sandbox=False)
    assert leftovers() == []


@NEEDS_BUBBLEWRAP
async def test_what_is_stored_about_a_subagents_worktree_has_no_environment():
    stored = []

    async def read_claims(work):
        files = state_folder().glob("worktrees/*/*")
        stored.extend(file.read_text() for file in files if file.is_file())

    await delegate("true", job("true", verify=read_claims), sandbox=Sandbox(), env={"A": SECRET})
    assert ("confinement" in "".join(stored), SECRET in "".join(stored)) == (True, False)


@NEEDS_BUBBLEWRAP
async def test_a_fifo_in_the_place_of_a_file_of_gits_holds_nothing_up():
    changes = await completed(
        "touch sub/new; mkfifo sub/.gitignore .gitattributes .git/objects/info/commit-graph\n"
        "cd .git; rm index objects/info/alternates; mkfifo index objects/info/alternates",
        sandbox=Sandbox(),
    )
    assert show(changes, "sub/new") == ""


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_no_image_and_no_agent_file_is_read_through_a_link_to_a_hidden_file(
    outside, tmp_path, monkeypatch, sandbox
):
    (outside / "image").write_bytes(PIXEL)
    (outside / "agent").write_text(f"---\nname: helper\ndescription: Helps\n---\n{SECRET}\n")
    Path("image.gif").symlink_to(outside / "image")
    (tmp_path / "agent/agents").mkdir(parents=True)
    (tmp_path / "agent/settings.json").write_text('{"defaultProjectTrust": "always"}')
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(tmp_path / "agent"))
    Path(".pi/agents").mkdir(parents=True)
    Path(".pi/agents/helper.md").symlink_to(outside / "agent")
    sandbox = sandbox and Sandbox(hide=[outside])
    for fields in ({"images": ["image.gif"]}, {"agent": "helper"}):
        result = await run_one(SHELL_AGENT, Task('["true"]', sandbox=sandbox, **fields))
        assert ("out of its sandbox's sight" in (result.error or "")) == bool(sandbox), fields
        assert (result.state == "completed") == (sandbox is False), result.error


def test_an_image_for_another_machine_is_not_read_through_a_link_of_an_agents(outside):
    (outside / "image").write_bytes(PIXEL)
    Path("own.gif").write_bytes(PIXEL)
    Path("near.gif").symlink_to("own.gif")
    Path("far.gif").symlink_to(outside / "image")

    def pack(image, sandbox):
        task = Task("Look", cwd=Path.cwd(), images=[image], sandbox=sandbox)
        task = confined(task, task.cwd, (), ())
        return packed_launch.pack(Launch("id", task, print, services=None))

    assert PIXEL in pack("far.gif", False)
    assert PIXEL in pack("near.gif", Sandbox())
    with pytest.raises(OSError, match="out of its agent's folder"):
        pack("far.gif", Sandbox())


def test_a_subagents_session_is_not_reached_through_a_link_of_its_parents(outside, tmp_path):
    Path("sessions").symlink_to(outside)
    context = Persistent("sessions/chat.jsonl")
    own = {"sandbox": Sandbox(), "cwd": str(tmp_path / "worktree")}
    parent = Confinement(sandbox=Sandbox(), cwd=str(Path.cwd()))

    refuse_links_to_session(Confinement(**own), context)
    with pytest.raises(CannotStartError, match="reached through the link"):
        refuse_links_to_session(Confinement(**own, parent=parent), context)


# The rest holds for every worktree, with or without a sandbox.


async def test_hidden_files_are_not_moved_back_through_a_link_of_the_checks(outside):
    changes = await completed(
        "mkdir new; echo agent > new/ignored",
        verify=f"rmdir new; ln -s {quoted(outside)} new",
    )
    assert [file.name for file in outside.iterdir()] == ["secret"]
    assert Path(changes.folder, "new/ignored").read_text() == "agent\n"


@pytest.mark.parametrize(
    "trap",
    [
        "ln -sf OUT/secret .git/info/exclude",
        "rm -r .git/info; ln -s OUT .git/info",
        "rm .git/info/exclude; mkfifo .git/info/exclude",
    ],
)
async def test_no_exclusion_is_written_through_a_link_or_to_a_fifo(outside, trap):
    await completed("true", setup=f"touch made; {trap.replace('OUT', quoted(outside))}")
    assert [file.read_text() for file in outside.iterdir()] == [SECRET]


@pytest.mark.parametrize("pointer", ["ln -s OUT/.git .git", "echo gitdir: OUT/.git > .git"])
async def test_another_repository_in_the_place_of_the_agents_is_not_read(outside, pointer):
    sh(f"cd {quoted(outside)}; git init -q -b other; git add .; {COMMIT} 1")
    changes = await completed(f"touch new; rm -rf .git; {pointer.replace('OUT', quoted(outside))}")
    assert (show(changes, "new"), changes.refs) == ("", ())
    assert SECRET not in git("log", "--all", "--patch")


async def test_a_link_among_the_large_files_is_not_copied_to_the_user(outside):
    folder = ".git/lfs/objects/ab/ab"
    await completed(
        f"touch new; mkdir -p {folder}; cd {folder}; echo real > {'ab' * 32}\n"
        f"ln -s {quoted(outside)}/secret {'ab' * 31}00; mkfifo {'ab' * 31}11"
    )
    assert [file.read_text() for file in Path(folder).iterdir()] == ["real\n"]


async def test_our_programs_are_not_taken_from_a_relative_entry_of_path(monkeypatch):
    commit_all("mkdir bin; for n in git cp find; do echo 'exit 9' > bin/$n; done; chmod +x bin/*")
    Path("ignored").touch()
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "bin", prepend=":")
        changes = await completed("touch new", copy=["ignored"])
    assert (show(changes, "new"), leftovers()) == ("", [])


async def test_the_name_of_a_ref_gives_git_no_order():
    git("branch", "precious")
    name = f"x {git('rev-parse', 'HEAD')}\ndelete refs/heads/precious\ncreate refs/heads/y"
    file = quoted(f".git/refs/heads/{name}")
    changes = await completed(f'mkdir -p "$(dirname {file})"; git rev-parse HEAD > {file}')
    assert "refs/heads/precious" in refs()
    assert "other refs could not be saved" in changes.error


async def test_a_folder_that_has_become_a_link_is_not_made_outside(outside):
    Path("sub/deep").mkdir()
    changes = await completed(f"rm -r sub; ln -s {quoted(outside)} sub")
    result = await work("true", base=changes.branch, cwd="sub/deep")
    assert ("link out of the worktree" in result.error, (outside / "deep").exists()) == (
        True,
        False,
    )


async def test_mending_an_editable_install_follows_no_link(outside):
    packages = Path(".venv/lib/python3/site-packages").absolute()
    packages.mkdir(parents=True)
    Path(".venv/pyvenv.cfg").touch()
    await completed(
        f'own=$PWD; cd {quoted(packages)}; echo "$own" > app.pth; mkfifo fifo.pth\n'
        f'ln -s {quoted(outside)}/secret ".$(basename "$own").draft"',
        sandbox=False,
    )
    assert (packages / "app.pth").read_text() == f"{Path.cwd()}\n"
    assert (outside / "secret").read_text() == SECRET
