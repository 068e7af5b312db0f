"""A merge's set-up and check run what the agents wrote, so they are confined as the agents were."""

from pathlib import Path

import pytest

from nursery_agents import MergeError, Sandbox, Worktree, merge, open_supervisor
from nursery_agents._values.sandbox_combining import strictest
from nursery_agents.process.sandbox import Bubblewrap
from nursery_agents.runners import SubprocessRunner
from nursery_agents.store import Store
from tests.merge.support import keys, night, reasons, row
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF
from tests.support import git

READ = {"store", "variable", "login"}


def test_differing_sandboxes_combine_to_what_all_allow():
    one = Sandbox(write=["/a", "/b"], hide=["/x"], forward_env=["A", "B"])
    other = Sandbox(write=["/b", "/c"], hide=["/y"], forward_env=["B"])
    assert strictest([None, one, False, other]) == Sandbox(
        write=["/b"], hide=["/x", "/y"], forward_env=["B"]
    )
    assert (strictest([False, None]), strictest([False, False])) == (None, False)


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize(
    ("of_rows", "of_supervisor", "reached"),
    [
        ((False, Sandbox()), False, set()),
        pytest.param((False,), Sandbox(), set(), marks=pytest.mark.extended),
        ((False, None), None, {"elsewhere", *READ}),
        ((False,), None, {"checkout", "elsewhere", *READ}),
        pytest.param(
            (None,),
            False,
            {"checkout", "elsewhere", *READ},
            marks=pytest.mark.extended,
        ),
    ],
)
async def test_the_check_of_stored_rows_is_confined(
    repository, tmp_path, monkeypatch, of_rows, of_supervisor, reached
):
    store = Path("store.db").absolute()  # A sandbox shows the checkout, and so would show this.
    rows = [row(str(n), f"touch {n}", sandbox=each) for n, each in enumerate(of_rows)]
    async with night(rows, store=store):
        pass
    monkeypatch.setenv("PASSED_ON", "variable")
    Path("pi").mkdir()
    Path("pi/auth.json").write_text('{"login": {"type": "api_key", "key": "made-up"}}')
    runner = SubprocessRunner(args=["--agent-dir", str(Path("pi").absolute())])
    check = (
        f"""touch "$NURSERY_AGENTS_CHECKOUT/checkout" '{tmp_path}/elsewhere' 2>/dev/null; """
        'grep -os login "$NURSERY_AGENTS_CHECKOUT/pi/auth.json"; '
        f"grep -qs SQLite '{store}' && echo store; echo $PASSED_ON; test ! -e 0"
    )
    async with open_supervisor(runner=runner, store=store, sandbox=of_supervisor) as supervisor:
        stored = [await Store(store).result(each.id) for each in await Store(store).children()]
        merged = await merge(supervisor, stored, into="all", verify=check)
    [left_out] = merged.left_out
    assert left_out.reason == "check_failed"
    found = {path.name for path in (Path("checkout"), tmp_path / "elsewhere") if path.exists()}
    assert found | (READ & {*left_out.detail.splitlines()}) == reached


@NEEDS_BUBBLEWRAP
@ON_AND_OFF
async def test_a_row_that_goes_back_runs_the_others_work_in_their_sandbox(
    repository, tmp_path, sandbox
):
    careless = f"touch '{tmp_path}/elsewhere'; true"
    worktree = Worktree(setup="test ! -e careless.sh || sh careless.sh")
    rows = [
        row("a", f'echo 1 > a.txt; echo "{careless}" > careless.sh', worktree, sandbox=sandbox),
        row("b", "echo 2 > a.txt", worktree),
    ]
    async with night(rows, {"echo 2 > a.txt": ["echo 3 > a.txt"]}) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert keys(merged.included) == ["a", "b"]
    assert merged.included[1].task.sandbox == (sandbox or None)
    assert (tmp_path / "elsewhere").exists() == (not sandbox)


@NEEDS_BUBBLEWRAP
async def test_a_merge_whose_sandbox_cannot_be_had_runs_nothing(repository, tmp_path, monkeypatch):
    async def problem(self, *, is_whole):
        return "it is broken"

    async with night([row("a", "touch a", sandbox=Sandbox())]) as (supervisor, results):
        monkeypatch.setattr(Bubblewrap, "problem", problem)
        with pytest.raises(MergeError, match="it is broken"):
            await merge(supervisor, results, into="all", verify=["touch", tmp_path / "ran"])
    assert (git("branch", "--list", "all"), (tmp_path / "ran").exists()) == ("", False)


async def test_the_checks_folder_is_not_made_through_a_rows_link(repository, tmp_path):
    Path("sub/deep").mkdir()
    (tmp_path / "outside").mkdir()
    command = f"cd ../..; rm -r sub; ln -s '{tmp_path}/outside' sub"
    Path("sub/deep/file").touch()
    git("add", ".")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "More")
    async with night([row("a", command, cwd="sub/deep")]) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true")
    assert (reasons(merged), [*(tmp_path / "outside").iterdir()]) == ({"a": "check_failed"}, [])
