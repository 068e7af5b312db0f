"""The user's programs work in a sandbox, which leaves the programs and their caches unchanged."""

import os
import shlex
import sys
import venv
from pathlib import Path

import pytest

from nursery_agents import Sandbox, Task, Worktree
from tests.sandbox.home_support import home, refusal_of, run_check, write_files
from tests.sandbox.support import NEEDS_BUBBLEWRAP, ON_AND_OFF, run_shell
from tests.support import ANSWER, fake, git, run_one, write_program

__all__ = ["home"]

pytestmark = NEEDS_BUBBLEWRAP
PYTHON = shlex.quote(sys.executable)


@pytest.fixture
def put_on_path(monkeypatch):
    return lambda *folders: monkeypatch.setenv(
        "PATH", os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    )


@ON_AND_OFF
async def test_npm_installs_a_package_and_leaves_the_users_cache_alone(
    pi, home, put_on_path, sandbox
):
    put_on_path(Path(pi.command[0]).resolve().parent)
    package = '{"name": "tool", "version": "1.0.0", "main": "main.js"}'
    write_files(Path(), {"tool/package.json": package, "tool/main.js": "console.log('it runs')"})
    printed = await run_check(
        "npm install --offline --install-links --no-audit ./tool && node -e 'require(\"tool\")'",
        sandbox=sandbox,
    )
    assert printed.endswith("it runs\n")
    assert (home / ".npm").exists() == (not sandbox)


async def test_each_cache_is_private_unless_the_task_shares_it(home, monkeypatch):
    write_files(
        home,
        {
            ".cargo/config.toml": "<cargo>",
            ".cache/ms-playwright/browser": "<browser>",
            **dict.fromkeys([".cache/uv/old", ".cache/mine/old", "go/pkg/mod/old", "pip/old"], ""),
        },
    )
    monkeypatch.setenv("PIP_CACHE_DIR", str(home / "pip"))
    printed = await run_check(
        'for cache in "$PIP_CACHE_DIR" "$UV_CACHE_DIR" "$CARGO_HOME" "$GOCACHE" "$GOMODCACHE" '
        '"$XDG_CACHE_HOME/mine" "$XDG_CACHE_HOME/other" "$CCACHE_DIR"; do '
        'mkdir -p "$cache" && touch "$cache/new" 2>/dev/null || echo "$cache"; done; '
        'cat "$CARGO_HOME/config.toml" "$XDG_CACHE_HOME/ms-playwright/browser"',
        sandbox=Sandbox(write=["~/.cache/uv", "~/.cache/mine"], forward_env=["GOMODCACHE"]),
        env={"CCACHE_DIR": "ccache"},
    )
    assert printed == f"{home}/go/pkg/mod\n<cargo><browser>"
    assert {file.parent.name for file in home.rglob("new")} == {"uv", "mine"}
    assert Path("ccache/new").exists()


async def test_the_agent_and_its_check_find_what_the_set_up_has_cached(pi, repository, tmp_path):
    fetch = 'mkdir -p "$GOMODCACHE" && cd "$GOMODCACHE" && echo module >file && chmod -R a-w .'
    result, printed = await run_shell(
        pi,
        'cat "$GOMODCACHE/file"; echo "$GOMODCACHE"; echo b >a.txt',
        sandbox=Sandbox(),
        worktree=Worktree("HEAD", setup=fetch),
        verify='grep module "$GOMODCACHE/file"',
    )
    content, cache = printed.splitlines()
    assert content == "module"
    assert git("diff", "--name-only", "HEAD", result.check().changes.branch) == "a.txt"
    assert not Path(cache).exists()


async def test_programs_on_path_work_from_the_temporary_folder(
    home, tmp_path, put_on_path, monkeypatch
):
    write_program(tmp_path / "prefix/bin/tool", 'cat "$(dirname "$0")/../lib/data"')
    write_files(tmp_path, {"prefix/lib/data": "data\n", "ca.pem": "bundle\n", "beside": "beside"})
    (tmp_path / "current").symlink_to("prefix")
    put_on_path(tmp_path / "current/bin")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    pool = "import multiprocessing as m; print(m.Pool(1).map(abs, [-1]))"
    printed = await run_check(
        f'tool; cat "$SSL_CERT_FILE"; {PYTHON} -c "{pool}"; cat ../beside 2>/dev/null',
        sandbox=Sandbox(),
    )
    assert printed == "data\nbundle\n[1]\n"


@pytest.mark.parametrize(
    "sandbox",
    [Sandbox(), Sandbox(write=[".venv", "bin", "later"]), False],
    ids=["on", "write", "off"],
)
async def test_the_agent_cannot_add_a_program_to_the_supervisors_path(home, put_on_path, sandbox):
    venv.create(".venv")
    for folder in ("bin", "lib", "later"):
        Path(folder).mkdir()
    put_on_path(*(Path.cwd() / name for name in (".venv/bin", "bin", "later/bin")))
    planted = [".venv/bin/git", ".venv/lib/hook.pth", "bin/git", "later/bin/git"]
    await run_check(f"mkdir -p later/bin; touch lib/work {shlex.join(planted)}", sandbox=sandbox)
    assert Path("lib/work").exists()
    assert list(filter(os.path.exists, planted)) == ([] if sandbox == Sandbox() else planted)


async def test_a_path_that_cannot_be_protected_is_refused(home, put_on_path):
    put_on_path(Path.cwd())
    assert "folder is on PATH" in await refusal_of(sandbox=Sandbox())
    Path("result").symlink_to(home)
    put_on_path(Path.cwd() / "result")
    assert "PATH leads through the link" in await refusal_of(sandbox=Sandbox())


async def test_a_tmpdir_must_be_writable(home):
    env = {"TMPDIR": str(home / "tmp")}
    (home / "tmp").mkdir()
    assert "sets TMPDIR" in await refusal_of(sandbox=Sandbox(), env=env)
    assert (await run_check("mktemp", sandbox=Sandbox(write=["~/tmp"]), env=env)).startswith(
        env["TMPDIR"]
    )
    printed = await run_check("mktemp", sandbox=Sandbox(), env={"TMPDIR": "/tmp"})
    assert printed.startswith("/tmp/tmp.")


async def test_root_is_refused_a_folder_that_only_its_privileges_would_open(home):
    if os.getuid() == 0:
        os.chown(".", 1, 1)
        assert "belongs to another user" in await refusal_of(sandbox=Sandbox())
        Path().chmod(0o777)
    assert await run_check("echo written", sandbox=Sandbox()) == "written\n"


async def test_a_nested_supervisor_has_a_store_of_its_own(home):
    program = (
        "import trio, nursery_agents as n; from nursery_agents import store, testing\n"
        "async def main():\n"
        "    runner = testing.ScriptedRunner({'a': 'nested'})\n"
        "    async with n.open_supervisor(runner=runner, store=store.Store()) as supervisor:\n"
        "        print((await supervisor.run('a')).output)\n"
        "trio.run(main)"
    )
    assert await run_check(f"{PYTHON} -c {shlex.quote(program)}", sandbox=Sandbox()) == "nested\n"
    assert list(Path(os.environ["XDG_STATE_HOME"]).rglob("*.db")) == []


async def test_a_file_of_roots_that_ssh_includes_has_an_owner_whom_ssh_accepts(
    repository, tmp_path, monkeypatch
):
    """For any user but root, root's files seem to be nobody's under the guard of the checkout."""
    monkeypatch.setenv("HOME", str(tmp_path))
    config = {".ssh/config": "Include *.conf\n", ".ssh/a.conf": ' include "/etc/os-release"\n'}
    write_files(tmp_path, config)
    verify = f"stat -Lc %u /etc/os-release >{tmp_path}/owner; cat /etc/os-release >{tmp_path}/text"
    task = Task("task", worktree=Worktree("HEAD"), verify=verify)
    (await run_one(fake(ANSWER), task)).check()
    assert int((tmp_path / "owner").read_text()) == os.getuid()
    assert (tmp_path / "text").read_text() == Path("/etc/os-release").read_text()
