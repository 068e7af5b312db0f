import gc

import pytest

from nursery_agents import Budget, Worktree, merge, open_supervisor
from nursery_agents._supervisor.tasks_of_results import TasksOfResults
from nursery_agents.store import Store
from nursery_agents.testing import ScriptedRunner
from tests.merge.support import keys, night, reasons, row, subjects, text_of
from tests.support import git
from tests.workspace.support import COMMIT, commit_all, leftovers, sh

pytestmark = pytest.mark.usefixtures("repository")
KEEP_BOTH = "sed -i '/^[<=>|]\\{7\\}/d' a.txt"
APPENDING = {name: f"echo {name} >> a.txt" for name in ("x", "y", "z")}


def told(requests, prompt):
    return [each.user_messages for each in requests if each.prompt == prompt][-1][1:]


async def test_rows_that_conflict_in_one_file_go_back_in_turn_and_once_each():
    requests = []
    returns = {command: [KEEP_BOTH] for command in APPENDING.values()}
    async with night(APPENDING, returns, requests) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
        assert keys(merged.included) == subjects() == ["x", "y", "z"]
        assert text_of("a.txt") == "a\nx\ny\nz"
        (message,) = told(requests, APPENDING["z"])
        assert "conflicts with x, y" in message
        assert "a.txt" in message
        assert merged.included[2].task.continued_from == results[2].id
        assert merged.included[2].changes.summary == "1 file, +1 -0"

        spent = supervisor.usage
        again = await merge(supervisor, results, into="all", verify="true", resolve=True)
        assert (again.commit, again.left_out, supervisor.usage) == (merged.commit, (), spent)
        await merge(supervisor, merged.included[:2], into="two", verify="true")
        assert (subjects("two"), text_of("a.txt", "two")) == (["x", "y"], "a\nx\ny")
        alone = await merge(supervisor, merged.included[1:2], into="alone", verify="true")
        assert "made to fit other rows" in alone.left_out[0].detail
    assert leftovers() == []


async def test_the_agent_has_its_tries_at_the_markers_its_own_checks_and_the_merges():
    async def verify(work):
        return "own check" if "ugly" in (work.cwd / "a.txt").read_text() else None

    tries = [
        "true",
        "sed -i '/^[<>]/d' a.txt",
        f"{KEEP_BOTH}; touch outside",
        "rm outside; echo ugly >> a.txt",
        "sed -i s/ugly/bad/ a.txt",
        "sed -i /bad/d a.txt",
    ]
    worktree = Worktree(allow_paths=["a.txt"])
    rows = [
        row("x", "echo x >> a.txt; touch by-x"),
        row("y", "echo y >> a.txt", worktree, verify=verify, verify_tries=6),
    ]
    requests = []
    async with night(rows, {rows[1].prompt: tries}, requests) as (supervisor, results):
        check = "! grep bad a.txt"
        merged = await merge(supervisor, results, into="all", verify=check, resolve=True)
    assert (merged.left_out, text_of("a.txt")) == ((), "a\nx\ny")
    words = ["conflicts with x", "markers", "markers", "changes to: outside", "own check", "bad"]
    for word, message in zip(words, told(requests, rows[1].prompt), strict=True):
        assert word in message


async def test_a_row_that_fails_only_with_another_gets_the_output_and_the_others_work():
    rows = {"renames": "git mv a.txt new.txt", "uses": "echo cat a.txt > run.sh"}
    requests = []
    returns = {rows["uses"]: ["cat new.txt && echo cat new.txt > run.sh"]}
    async with night(rows, returns, requests) as (supervisor, results):
        verify = "test ! -e run.sh || sh run.sh"
        merged = await merge(supervisor, results, into="all", verify=verify, resolve=True)
    assert (merged.left_out, subjects()) == ((), ["renames", "uses"])
    (message,) = told(requests, rows["uses"])
    assert "together with renames" in message
    assert "a.txt: No such file" in message


async def test_a_row_whose_agent_fails_keeps_its_result_and_lands_no_marker():
    rows = dict(list(APPENDING.items())[:2])
    async with night(rows, {rows["y"]: ["true"]}, store="../store.db") as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    (left_out,) = merged.left_out
    assert (left_out.result, left_out.files, text_of("a.txt")) == (results[1], ("a.txt",), "a\nx")
    assert "in vain (verify_failed" in left_out.detail
    assert await Store("../store.db").results(batch="default") == results


async def test_a_conflict_with_no_marker_does_not_drop_the_rows_change():
    commit_all("printf 'a\\0' > image")
    rows = {name: f"printf '{name}\\0' > image" for name in ("x", "y", "z")}
    returns = {rows["y"]: ["true"], rows["z"]: ["printf 'xz\\0' > image"]}
    async with night(rows, returns) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert (reasons(merged), text_of("image")) == ({"y": "conflict"}, "xz\0")
    assert "delete them: image" in merged.left_out[0].detail


@pytest.mark.parametrize(
    ("theirs", "own", "tries", "words", "files"),
    [
        ("touch n", "mkdir n; touch n/x", ["true", "mv n~* m"], "made up", "a.txt m n/x"),
        ("rm a.txt", "echo y > a.txt", ["true", "mv a.txt y"], "one side's change", "y"),
        ("mv a.txt x", "mv a.txt y", ["true", "rm y; touch z"], "one side's change", "x z"),
        ("echo x > a.txt", "echo y > a.txt", ["echo x > a.txt", "touch y"], "None of", "a.txt y"),
        (
            "touch x; echo x > a.txt",
            "echo y > a.txt",
            ["git reset -q --hard main; touch y", "git reset -q --hard ORIG_HEAD; echo z > a.txt"],
            "no longer has the others' work",
            "a.txt x y",
        ),
    ],
)
async def test_neither_sides_work_is_dropped_unnoticed(theirs, own, tries, words, files):
    requests = []
    async with night({"x": theirs, "y": own}, {own: tries}, requests) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    first, second = told(requests, own)
    assert ("conflicts with x" in first, words in second, merged.left_out) == (True, True, ())
    in_tree = set(git("ls-tree", "-r", "--name-only", "all").split()) - {".gitignore", "sub/b.txt"}
    assert in_tree == set(files.split())


async def test_a_conflict_breaks_neither_the_set_up_nor_a_sparse_checkout():
    commit_all("mkdir far; echo far > far/c.txt")
    worktree = Worktree(setup="! grep '^<' a.txt && cp a.txt built")
    edit = "echo {0} >> a.txt; mkdir -p far; printf 'far\\n{0}\\n' > far/c.txt"
    rows = [row(key, edit.format(key), worktree, verify="cat built") for key in "xy"]
    returns = {rows[1].prompt: [f"{KEEP_BOTH} far/c.txt"]}
    git("sparse-checkout", "set", "sub")
    async with night(rows, returns) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="cat built", resolve=True)
    assert (merged.left_out, text_of("far/c.txt")) == ((), "far\nx\ny")
    assert git("diff", "--name-only", "main", "all").split() == ["a.txt", "far/c.txt"]


async def test_no_marker_goes_into_what_a_filter_stores_or_hides():
    for way in ("clean", "smudge"):
        git("config", f"filter.swap.{way}", "tr '<>a-z{}A-Z' '{}A-Z<>a-z'")
    commit_all("echo 'f.bin filter=swap' > .gitattributes; echo f > f.bin")
    rows = {name: f"echo {name} >> f.bin" for name in "xy"}
    tries = ["cp f.bin seen", "echo '<<<<<<< ours' >> f.bin", "printf 'f\\nx\\ny\\n' > f.bin"]
    requests = []
    async with night(rows, {rows["y"]: tries}, requests) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert (merged.left_out, text_of("seen"), text_of("f.bin")) == ((), "f\nx", "F\nX\nY")
    _, untouched, marked = told(requests, rows["y"])
    assert ("one side's change" in untouched, "conflict markers" in marked) == (True, True)


async def test_agents_go_back_only_within_the_budget():
    returns = {command: [KEEP_BOTH] for command in APPENDING.values()}
    async with night(APPENDING, returns, budget=Budget(turns=8)) as (supervisor, results):
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert (reasons(merged), supervisor.usage.turns) == ({"z": "conflict"}, 8)
    assert "budget_exceeded" in merged.left_out[0].detail


async def test_a_stored_result_does_not_go_back_without_the_functions_of_its_task():
    async def approve(request):
        return True

    rows = [row(key, APPENDING[key], approve=approve) for key in "xy"]
    returns = {APPENDING["y"]: [KEEP_BOTH]}
    async with night(rows, returns, store="../store.db"):
        stored = await Store("../store.db").results(batch="default")
    async with open_supervisor(runner=ScriptedRunner(), store="../store.db") as supervisor:
        merged = await merge(supervisor, stored, into="all", verify="true", resolve=True)
    assert "a function or a secret in approve" in merged.left_out[0].detail

    async with night([], returns, store="../store.db") as (supervisor, _):
        async with supervisor.map(rows, resume=True, ordered=True) as resumed:
            results = [result async for result in resumed]
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert (merged.left_out, merged.included[1].task.approve) == ((), results[1].task.approve)


async def test_a_supervisor_forgets_a_task_with_its_result():
    async with night([]) as (supervisor, _):
        tasks = supervisor._core.services.get(TasksOfResults)
        result = await supervisor.run(row("x", "touch x"))
        assert tasks.recall(result).key == "x"
        del result
        await supervisor.run("true")
        gc.collect()
        assert tasks._tasks == {}


async def test_work_in_a_submodule_is_checked_and_two_rows_in_one_go_back():
    sh(f"git init -q ../lib; cd ../lib; touch lib.c; git add .; {COMMIT} 1")
    commit_all("git -c protocol.file.allow=always submodule -q add ../lib vendor")
    rows = {name: f"touch vendor/{name}" for name in "xy"}
    async with night(rows, {rows["y"]: ["touch vendor/y"]}) as (supervisor, results):
        verify = "test ! -e vendor/y || test -e vendor/x"
        merged = await merge(supervisor, results, into="all", verify=verify, resolve=True)
    assert merged.left_out == ()
    commit = git("rev-parse", "all:vendor")
    assert git("-C", "vendor", "ls-tree", "--name-only", commit).split() == ["lib.c", "x", "y"]
