"""`install-harness` with a stand-in npm, and what `doctor` reads from the installed files."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from nursery_agents.acp.locate import command_variable, managed_command
from nursery_agents.acp.profiles import PROFILES
from nursery_agents.cli import doctor
from tests.command_line import cli
from tests.support import write_program

PACKAGE = PROFILES["claude"].package
BINARY = "node_modules/agent-linux-x64/vendor/agent"
NPM = """
echo "$@" >> npm-runs
while [ "$1" != --prefix ]; do shift; done
cp -a published/node_modules "$2"
"""


def write_manifest(name, **fields):
    folder = Path("published/node_modules", name)
    folder.mkdir(parents=True)
    (folder / "package.json").write_text(json.dumps({"name": name, **fields}))
    return folder


@pytest.fixture(autouse=True)
def machine(stand_in, tmp_path, monkeypatch):
    """Publish a package of the real one's shape. Each of its programs would leave a mark."""
    mark = f"echo > {tmp_path}/started"
    folder = write_manifest(PACKAGE.name, version=PACKAGE.version, dependencies={"agent": "1"})
    write_program(tmp_path / folder / "index.js", mark)
    Path("published/node_modules/.bin").mkdir()
    Path("published/node_modules/.bin", PACKAGE.program).symlink_to(f"../{PACKAGE.name}/index.js")
    builds = {"agent-darwin-arm64": "1", "agent-linux-x64": "1"}
    write_manifest("agent", optionalDependencies=builds)
    write_manifest("agent-linux-x64")
    write_program(tmp_path / "published" / BINARY, mark)
    write_program(tmp_path / "bin/node", f'test "$*" = --version || {mark}; echo v22.19.0')
    write_program(tmp_path / "bin/npm", NPM)
    (tmp_path / "bin/cp").symlink_to(shutil.which("cp"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(command_variable("claude"))
    monkeypatch.setattr(doctor, "_examine_pi", list)
    for name in ("_examine_keepers", "_examine_sandbox"):
        monkeypatch.setattr(doctor, name, lambda: doctor._Finding("Other", "left out"))
    yield
    assert not (tmp_path / "started").exists()


async def examine(**env):
    code, out, _ = await cli("doctor", env=env)
    assert code == 0
    return out


async def test_it_installs_the_pinned_version_once_and_doctor_reads_it():
    out = await examine()
    assert "--  Harness claude is not found" in out
    assert "`nursery-agents install-harness claude`" in out
    assert "ok  Harness stand_in, from NURSERY_AGENTS_HARNESS_STAND_IN" in out
    for name in ("claude", " Claude"):
        code, out, _ = await cli("install-harness", name)
        assert (code, tuple(shlex.split(out))) == (0, managed_command(PACKAGE))
    [run] = Path("npm-runs").read_text().splitlines()
    assert {"--ignore-scripts", f"{PACKAGE.name}@{PACKAGE.version}"} <= set(run.split())
    assert "No key is set. Export ANTHROPIC_API_KEY" in await examine()
    out = await examine(ANTHROPIC_API_KEY="made-up")
    assert f"ok  Harness claude {PACKAGE.version}, from the managed install" in out
    assert ("ANTHROPIC_API_KEY is set" in out, "made-up" in out) == (True, False)


async def test_an_install_without_the_platforms_binary_fails_and_is_mended():
    Path("published", BINARY).rename("aside")
    code, _, err = await cli("install-harness", "claude")
    assert (code, managed_command(PACKAGE)) == (1, None)
    assert "the binary of agent for this platform is missing" in err
    Path("aside").rename(Path("published", BINARY))
    assert (await cli("install-harness", "claude"))[0] == 0
    installed = Path(managed_command(PACKAGE)[0]).parent / BINARY
    installed.unlink()
    assert "for this platform is missing" in await examine()
    assert ((await cli("install-harness", "claude"))[0], installed.exists()) == (0, True)


async def test_only_a_known_harness_is_installed():
    code, _, err = await cli("install-harness", "../x")
    assert (code, "claude or codex" in err, Path("npm-runs").exists()) == (2, True, False)
