"""An agent's own git folder: what it has of the user's, what it cannot harm, what comes back."""

import os
from pathlib import Path

import pytest

from nursery_agents import open_supervisor
from tests.support import git, write_program
from tests.workspace.marks import extended
from tests.workspace.support import (
    COMMIT,
    IDENTITY,
    SHELL_AGENT,
    changed_files,
    commit_all,
    completed,
    job,
    leftovers,
    refs,
    sh,
    show,
    users_state,
    work,
)

pytestmark = pytest.mark.usefixtures("repository")
STASH = f"git {IDENTITY} stash -q"


@pytest.fixture
def users_config(repository, monkeypatch, tmp_path):
    """The user's global config, in a home folder of the test's own."""
    monkeypatch.delenv("GIT_CONFIG_GLOBAL")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path / ".gitconfig"


async def test_overlapping_stashes_are_each_agents_own(tmp_path):
    for name in ("stashed-1", "stashed-2", "popped-1"):
        os.mkfifo(tmp_path / name)
    first = (
        f"{STASH}; echo > $T/stashed-1; read < $T/stashed-2; {STASH[:-3]} pop; echo > $T/popped-1"
    )
    second = f"read < $T/stashed-1; {STASH}; echo > $T/stashed-2; read < $T/popped-1; git stash pop"
    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        children = [
            supervisor.spawn(job(f"echo {number} > a.txt; {shell}", env={"T": str(tmp_path)}))
            for number, shell in enumerate([first, second], 1)
        ]
    assert [show(child.result.check().changes, "a.txt") for child in children] == ["1", "2"]


async def test_nothing_that_an_agent_does_with_git_reaches_what_is_the_users(users_config):
    users_config.write_text("[alias]\n\tmine = status\n")
    write_program(Path(".git/hooks/pre-push"), "exit 1")
    sh(f"git branch other; git tag v1; echo mine > a.txt; {STASH}")
    before = users_state(), refs(), users_config.read_text()
    changes = await completed(
        f"{STASH}; git stash pop || true; git stash clear; git mine; git branch -D other main; "
        "git tag -d v1; git config user.name agent; git config --global user.name agent; "
        'git remote add x /nowhere; echo > "$(git rev-parse --git-path hooks)/pre-push"; '
        "echo a.txt >> .git/info/exclude; git reflog expire --expire=now --all; "
        "git gc -q --prune=now"
    )
    assert (changes.branch, changes.refs) == (None, ())
    assert (users_state(), refs(), users_config.read_text()) == before
    assert git("fsck", "--no-dangling") == ""


async def test_it_has_the_users_history_identity_hooks_filters_and_remotes(users_config, tmp_path):
    (tmp_path / "work").write_text("[user]\nemail = work@localhost\n[my]\nplace = work\n")
    (tmp_path / "play").write_text("[my]\nplace = play\n")
    sh(
        "git config --global user.name Me; git config --global user.email home@localhost\n"
        f'git config --global "includeIf.gitdir:{tmp_path}/my repo/.path" work\n'
        "git config --global includeIf.gitdir:/elsewhere/.path play\n"
        "git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'\n"
        "echo '*.up filter=up' > .git/info/attributes; git branch other; git tag -a v1 -m v1\n"
        "git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q\n"
        "git remote set-head origin main"
    )
    write_program(Path(".git/hooks/commit-msg"), 'cat "$(dirname "$0")/../../sub/b.txt" >> "$1"')
    result = await work(
        "git rev-parse other v1 origin/HEAD > /dev/null; git remote get-url origin; "
        "git config my.place; echo x > one.up; git add .; git commit -qm mine; echo y > two.up"
    )
    changes = result.changes
    assert result.value.split() == ["../remote", "work"]
    assert (show(changes, "one.up"), show(changes, "two.up"), changes.folder) == ("X", "Y", None)
    assert git("log", "--format=%an %ae %s", f"main..{changes.branch}").splitlines() == [
        f"Me work@localhost Work of agent {result.id}",
        "Me work@localhost mine b",
    ]


async def test_hooks_in_a_folder_of_the_users_choice_run_and_stay_as_they_are(tmp_path):
    hook = write_program(tmp_path / "hooks/pre-commit", "echo hooked")
    git("config", "core.hooksPath", str(hook.parent))
    result = await work(f'{COMMIT} x --allow-empty; rm "$(git rev-parse --git-path hooks)"/*')
    assert (result.value, hook.exists()) == ("hooked\n", True)


@pytest.mark.parametrize(
    "shell",
    [
        f"git add . && {COMMIT} mine",
        extended("git checkout -q --detach"),
        extended("git checkout -q other"),
        extended("git checkout -q --orphan fresh"),
        extended("git branch -m renamed"),
        extended("touch .git/index.lock"),
        extended("rm .git/index"),
        extended("echo nonsense > .git/index"),
        "rm -rf .git",
        extended(f"rm -rf .git; git init -q; git add .; {COMMIT} mine"),
        extended(f"git add . && {COMMIT} mine && git pack-refs --all && git gc -q"),
        f"git add . && {COMMIT} mine && git checkout -q other && echo new > new.txt",
    ],
)
async def test_whatever_the_agent_does_with_git_its_files_are_on_its_branch(shell):
    git("branch", "other")
    changes = await completed(f"echo new > new.txt && {shell}")
    assert (changed_files(changes), show(changes, "new.txt"), leftovers()) == (
        ["new.txt"],
        "new",
        [],
    )
    assert ("mine" in git("log", changes.branch)) == ("mine" in shell)
    assert git("rev-parse", "other") == git("merge-base", "main", changes.branch) == changes.base


async def test_new_refs_come_back_and_moved_or_clashing_ones_under_our_prefix():
    sh("git branch other; git branch dir/x")
    before = refs()
    changes = await completed(
        f"git checkout -qb fix; {COMMIT} one --allow-empty; git {IDENTITY} tag -a v2 -m two; "
        "git branch -f other; git tag main; git branch -D dir/x; git branch dir; git branch late; "
        f'git -C "$NURSERY_AGENTS_CHECKOUT" branch late; git {IDENTITY} notes add -m note; '
        f"echo 1 > a.txt; {STASH}; echo 2 > a.txt; {STASH}",
        sandbox=False,
    )
    ours = changes.branch
    assert sorted(changes.refs) == sorted(
        [
            *("refs/heads/fix", "refs/tags/v2", f"refs/{ours}.refs/tags/main"),
            *(f"refs/heads/{ours}.refs/{name}" for name in ("other", "dir", "late")),
            *(f"refs/heads/{ours}.stash-1", f"refs/heads/{ours}.stash-2"),
            f"refs/{ours}.refs/notes/commits",
        ]
    )
    assert before.items() <= refs().items()
    assert (git("cat-file", "-t", "v2"), git("show", f"{ours}.stash-2:a.txt")) == ("tag", "2")


async def test_siblings_that_choose_one_name_both_keep_their_branch():
    async with open_supervisor(runner=SHELL_AGENT) as supervisor:
        shell = f"git checkout -qb fix; {COMMIT} $NURSERY_AGENTS_CHILD_ID --allow-empty"
        children = [supervisor.spawn(job(shell)) for _ in range(4)]
    names = [name for child in children for name in child.result.check().changes.refs]
    assert [git("log", "-1", "--format=%s", name) for name in names] == [c.id for c in children]
    assert "refs/heads/fix" in names


async def test_a_merge_that_was_resolved_and_not_committed_has_both_parents():
    commit_all("git checkout -qb other; echo theirs > a.txt")
    commit_all("git checkout -q main; echo ours > a.txt")
    changes = await completed(f"git {IDENTITY} merge other || echo both > a.txt")
    assert git("rev-parse", f"{changes.branch}^@") == git("rev-parse", "main", "other")
    assert show(changes, "a.txt") == "both"


@pytest.mark.parametrize(
    ("users", "agents"),
    [
        ("true", "git update-index --assume-unchanged a.txt; {edit}"),
        extended("true", "git update-index --skip-worktree a.txt; {edit}"),
        extended("true", "touch -r a.txt ../t$$; {edit}; touch -r ../t$$ a.txt; rm ../t$$"),
        (
            "true",
            "{edit}; git config filter.x.clean 'echo a'; echo '* filter=x' > .git/info/attributes",
        ),
        extended(
            "true", "{edit}; git config core.worktree /tmp; git config core.fsmonitor 'touch ran'"
        ),
        ("git config core.ignoreStat true", "{edit}"),
        extended("git config core.splitIndex true; git config core.untrackedCache true", "{edit}"),
        extended("git config core.fsyncObjectFiles true", "{edit}"),  # git warns of it on stderr.
        extended('git config core.worktree "$PWD"', "{edit}; git add -A"),
    ],
)
async def test_no_flag_or_setting_hides_an_edit(users, agents):
    sh(users)
    changes = await completed(agents.format(edit="echo z > a.txt"))
    assert (changed_files(changes), show(changes, "a.txt"), leftovers()) == (["a.txt"], "z", [])


async def test_an_edit_in_the_second_of_the_checkout_is_seen_in_later_seconds_too():
    """git compares whole seconds, and trusts a file's times once its index is newer."""
    edit = 't=$(stat -c %y a.txt); echo z > a.txt; touch -d "$t" a.txt; sleep 1.1'
    assert show(await completed(edit, verify="true"), "a.txt") == "z"


async def test_no_setting_hides_a_mode_a_deletion_or_a_new_file():
    sh("git config core.fileMode false; git config core.ignoreCase true")
    sh("git config status.showUntrackedFiles no")
    changes = await completed(
        "chmod +x a.txt; touch A.TXT hidden; echo hidden >> .git/info/exclude; "
        "git update-index --skip-worktree sub/b.txt; rm sub/b.txt"
    )
    assert changed_files(changes) == ["A.TXT", "a.txt", "hidden", "sub/b.txt"]


async def test_what_a_filter_or_a_rule_for_line_endings_would_lose_is_kept():
    sh("git config filter.strip.clean 'grep -v output'; git config core.autocrlf input")
    commit_all("echo '*.nb filter=strip' > .gitattributes; echo code > x.nb")
    changes = await completed(r"echo output >> x.nb; printf 'a\r\n' > a.txt; printf 'n\r\n' > new")
    assert (changed_files(changes), changes.kept) == (["new"], ("a.txt", "x.nb"))
    assert Path(changes.folder, "x.nb").read_text() == "code\noutput\n"


@pytest.mark.parametrize("options", [extended(""), "--sparse-index"])
async def test_a_sparse_checkout_stays_sparse_and_loses_nothing(options):
    commit_all("mkdir far near; echo f > far/f; echo g > far/g; echo n > near/n")
    sh(f"git sparse-checkout init --cone {options} || git sparse-checkout init --cone")
    git("sparse-checkout", "set", "sub", "near")
    changes = await completed(
        "test ! -e far; git sparse-checkout set sub; test ! -e near; "
        "mkdir far elsewhere; echo new > elsewhere/new; echo edit > far/f"
    )
    assert (changed_files(changes), changes.folder) == (["elsewhere/new", "far/f"], None)
    assert Path("near/n").exists()


@pytest.mark.parametrize(
    "shell",
    [
        f"git init -q --object-format=sha256 ../c; cd ../c; echo a > a.txt; git add .; {COMMIT} 1",
        extended('git clone -q --depth 1 "file://$PWD" ../c'),
        "git config uploadpack.allowFilter true; "
        'git clone -qn --filter=blob:none "file://$PWD" ../c',
        extended("git clone -q --bare . ../c"),
        extended("git worktree add -q ../c"),
        extended(
            "git clone -q . ../c; cd ../c; H=$(git rev-parse HEAD); "
            'seq -f "$H refs/tags/t%05.0f" 50000 > .git/packed-refs'
        ),
    ],
    ids=["sha256", "shallow", "partial", "bare", "linked", "many-refs"],
)
async def test_other_kinds_of_repository(shell):
    commit_all("echo 2 > two")
    sh(shell)
    os.chdir("../c")
    changes = await completed(f"git log -q; echo x >> a.txt; {COMMIT} mine -a; echo y >> a.txt")
    assert (changed_files(changes), show(changes, "a.txt")) == (["a.txt"], "a\nx\ny")
    assert (changes.refs, leftovers()) == ((), [])


async def test_a_git_that_cannot_keep_the_global_config_apart_is_refused(monkeypatch, tmp_path):
    (tmp_path / "old").mkdir()
    write_program(tmp_path / "old/git", "echo git version 2.31.8")
    monkeypatch.setenv("PATH", f"{tmp_path / 'old'}:{os.environ['PATH']}")
    result = await work("true")
    assert (result.stop_reason, "needs git 2.32" in result.error) == ("worktree_error", True)


async def test_the_locks_that_a_killed_git_leaves_are_not_in_the_way():
    changes = await completed(
        'touch new; branch=$(git symbolic-ref HEAD); cd "$NURSERY_AGENTS_CHECKOUT/.git"; '
        "mkdir refs/heads/nursery-agents; "
        "touch $branch.lock $(echo refs/nursery-agents/bases/*).lock packed-refs.lock",
        sandbox=False,
    )
    assert sorted(refs()) == ["refs/heads/main", f"refs/heads/{changes.branch}"]
    assert list(Path(".git").rglob("*.lock")) == [Path(".git/packed-refs.lock")]


async def test_a_ref_that_looks_broken_is_not_in_the_way():
    """git sees the same if a sibling deletes a ref between the listing and the reading."""
    Path(".git/refs/heads/vanishing").touch()
    assert changed_files(await completed("touch new")) == ["new"]


async def test_the_base_outlasts_a_gc_of_the_users():
    commit_all("git checkout -qb brief; echo brief > a.txt")
    git("checkout", "-q", "main")
    drop = "git branch -D brief; git reflog expire --expire=now --all; git gc -q --prune=now"
    changes = await completed(
        f'(cd "$NURSERY_AGENTS_CHECKOUT"; {drop}); touch new', base="brief", sandbox=False
    )
    assert show(changes, "a.txt") == "brief"


async def test_many_objects_and_odd_names_come_back():
    changes = await completed(
        r"for n in $(seq 150); do echo $n > f$n; done; touch $'new\nline' $'caf\xe9' -- -x ':a*'; "
        "rm -r sub a.txt; ln -s f1 sub; mkdir a.txt; touch a.txt/x; mkdir .GIT; touch .GIT/x"
    )
    assert (changes.files, changes.kept) == (158, (".GIT/x",))
    assert git("fsck", "--no-dangling") == ""


@pytest.mark.usefixtures("vendor")
async def test_submodules_are_filled_from_the_users_copies_and_a_clean_folder_goes():
    result = await work("cat vendor/lib.c vendor/deep/deep.c; git status --short; ls unused")
    assert (result.value, result.changes.branch, leftovers()) == ("lib\ndeep\n", None, [])
    assert "nursery-agents" not in sh("git submodule foreach --recursive git for-each-ref")


@pytest.mark.usefixtures("vendor")
@pytest.mark.parametrize("then", [extended("true"), "git submodule -q absorbgitdirs; git add -A"])
async def test_work_in_a_submodule_is_committed_there_and_named(then):
    before = users_state()
    changes = await completed(
        f"echo fix > vendor/fix.c; echo deeper >> vendor/deep/deep.c; {then}",
        verify="test -e vendor/fix.c; touch vendor/by-check",
    )
    ref = f"refs/heads/{changes.branch}"
    assert (changes.refs, leftovers()) == ((f"vendor/deep:{ref}", f"vendor:{ref}"), [])
    assert users_state() == before
    sh(f"git merge -q {changes.branch}; git submodule -q update --no-fetch --recursive vendor")
    assert sh("cat vendor/fix.c vendor/deep/deep.c; ls vendor").split() == [
        *("fix", "deep", "deeper", "deep", "fix.c", "lib.c")
    ]


@pytest.mark.usefixtures("vendor")
async def test_a_submodule_can_be_moved_to_another_commit_or_removed():
    older = git("-C", "vendor", "rev-parse", "HEAD~")
    moved = await completed(f"cd vendor; rm -rf deep; git checkout -q {older}")
    assert (git("rev-parse", f"{moved.branch}:vendor"), moved.folder) == (older, None)
    assert changed_files(await completed("rm -rf vendor")) == ["vendor"]


@pytest.mark.usefixtures("vendor")
async def test_work_in_a_submodule_that_the_user_lacks_is_kept():
    changes = await completed("echo fix > unused/fix.c")
    assert (changes.branch, Path(changes.folder, "unused/fix.c").read_text()) == (None, "fix\n")


@pytest.mark.usefixtures("vendor")
async def test_a_submodule_that_lacks_its_commit_is_refused_before_spending():
    sh(f"git update-index --cacheinfo 160000,{'1' * 40},vendor; {COMMIT} bump")
    result = await work("true")
    assert (result.stop_reason, result.usage.turns, leftovers()) == ("worktree_error", 0, [])
    assert "git fetch" in result.error
