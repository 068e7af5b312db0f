"""The README's walk from `batch` to one branch, with real Pi on the source release of toolz.

Run by `make test-walk`, which downloads that release and names it in WALK_SDIST. Each of 60 rows
puts a comment above one function. Some rows do more, and so get in each other's way.
"""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.command_line import cli
from tests.support import bash, git
from tests.workspace.support import commit_all, leftovers, sh, users_state

PYTEST = f"{shlex.quote(sys.executable)} -m pytest -q"
MARK = "# This function is stable."
NOTING = ("remove", "groupby", "interleave", "unique")  # All but the first of these conflict.
EXTRAS = {
    **{name: f"echo '- {name} is stable' >> README.rst" for name in NOTING},
    "get": r"sed -i 's/\b_get(/_get_or_default(/' toolz/itertoolz.py",
    "pluck": "printf 'from toolz.itertoolz import _get\\ndef test_default():\\n"
    "    assert _get(5, [], 1) == 1\\n' > toolz/tests/test_pluck.py",
}
KEEP_BOTH = "sed -i -E '/^([<>]{7} |={7}$)/d' README.rst"
RETURNS = {
    "groupby": KEEP_BOTH,
    "interleave": KEEP_BOTH,
    "unique": "true",  # This agent never resolves its conflict.
    "pluck": r"sed -i 's/\b_get\b/_get_or_default/' toolz/tests/test_pluck.py",
}


def make_script():
    answered = set()

    def script(request):
        if request.user_messages in answered:
            return "Done."
        answered.add(request.user_messages)
        name, path = re.fullmatch(r"Mark (\w+) in (\S+) as stable", request.prompt).groups()
        latest = request.user_messages[-1]
        if latest == request.prompt:
            return bash(f"sed -i 's/^def {name}(/{MARK}\\n&/' {path}; {EXTRAS.get(name, 'true')}")
        if latest.startswith("Also say: "):
            return bash(f"sed -i 's/^def {name}(/# {latest[10:]}\\n&/' {path}")
        return bash(RETURNS[name])

    return script


@pytest.mark.timeout(900)
async def test_sixty_rows_become_one_branch_that_passes(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Our plugins triple a check's time.
    sh(f"mkdir toolz; tar -xzf {shlex.quote(os.environ['WALK_SDIST'])} -C toolz --strip 1")
    monkeypatch.chdir("toolz")
    commit_all("git init -q --initial-branch=main")
    functions = [
        f"{name},{module}\n"
        for module in ("itertoolz", "dicttoolz", "functoolz")
        for name in re.findall(r"^def ([a-z]\w*)", Path(f"toolz/{module}.py").read_text(), re.M)
    ]
    (tmp_path / "rows.csv").write_text("".join(["key,module\n", *functions[:60]]))
    before = users_state()

    async with model(make_script()) as served:
        code, _, err = await cli(
            *("batch", "../rows.csv", "--name", "night", "--worktree", "-o", "../out.csv"),
            *("--prompt", "Mark {key} in toolz/{module}.py as stable"),
            *("--verify", PYTEST + " toolz/tests/test_{module}.py"),
        )
        assert code == 0, err
        _, stat, _ = await cli("diff", "--batch", "night", "--stat")
        assert "README.rst" in stat
        for words in ("It is lazy.", "It takes any iterable."):
            code, _, err = await cli("revise", "take", f"Also say: {words}")
            assert code == 0, err
        merging = ("merge", "--batch", "night", "--into", "all", "--verify", PYTEST, "--resolve")
        code, merged, err = await cli(*merging)
        assert code == 1, err
    code, cleaned, err = await cli("clean", "--batch", "night")
    assert code == 0, err
    print(merged, cleaned)

    def last_request(name):
        return [each for each in served.requests if each.prompt.startswith(f"Mark {name} ")][-1]

    revised = last_request("take")
    assert revised.user_messages == (
        "Mark take in toolz/itertoolz.py as stable",
        "Also say: It is lazy.",
        "Also say: It takes any iterable.",
    )
    assert (revised.turn, len(revised.tool_results)) == (5, 3)
    returned = {name: last_request(name) for name in ("groupby", "interleave", "pluck")}
    assert {(len(each.user_messages), each.turn) for each in returned.values()} == {(2, 3)}
    assert "README.rst" in returned["groupby"].user_messages[1]
    assert "together with get:" in returned["pluck"].user_messages[1]

    assert re.findall(r"^left out (.*)", merged, re.M) == ["unique"]
    names = [line.partition(",")[0] for line in functions[:60]]
    assert sorted(git("log", "--format=%s", "main..all").split()) == sorted({*names} - {"unique"})
    ours = git("for-each-ref", "--format=%(refname:short)").split()
    assert ours[:2] == ["all", "main"]
    assert all(name.startswith("nursery-agents/unique-") and name in cleaned for name in ours[2:])
    assert ours[2:]
    assert (users_state(), leftovers()) == (before, [])

    git("switch", "--quiet", "all")
    assert " passed" in sh(PYTEST)
    assert sh(f"git grep -h '{MARK}' | wc -l") == "59"
    assert sh("git grep -cE '^[<>]{7} ' || true") == ""
    assert sh("tail -3 README.rst").split("\n") == [f"- {name} is stable" for name in NOTING[:3]]
    source = Path("toolz/itertoolz.py").read_text()
    assert "# It is lazy.\n# It takes any iterable.\ndef take(" in source
