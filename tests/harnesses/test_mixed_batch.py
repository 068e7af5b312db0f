"""One batch with rows on Pi, Claude Code and Codex, from the command line to one merged branch."""

import csv
from pathlib import Path

from nursery_agents.testing import open_scripted_model
from tests.command_line import cli, variables
from tests.harnesses.support import REAL_AGENT
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import bash, git

AGENTS = ("pi", "claude", "codex")


def steps(name, private):
    # Outside a sandbox, this would put the private file's text into the work.
    write = f"cat {private} > {name}.txt 2>/dev/null; echo"
    right = [bash(f"{write} good >> {name}.txt"), f"Wrote {name}.txt."]
    return [bash(f"{write} bad >> {name}.txt"), "Done.", *right] if name == "codex" else right


@REAL_AGENT
@NEEDS_BUBBLEWRAP
async def test_rows_on_three_agents_are_checked_and_merged(repository, tmp_path):
    rows, output, private = (tmp_path / name for name in ("rows.csv", "out.csv", "private"))
    rows.write_text("name,agent\npi,\nclaude, Claude\ncodex,CODEX\n")
    private.write_text("private\n")
    script = {f"Write {name}.txt": steps(name, private) for name in AGENTS}
    flags = ["--prompt", "Write {name}.txt", "--key", "{name}", "--harness", "{agent?}"]
    flags += ["--worktree", "--sandbox", "--hide", private, "--name", "mixed", "-o", output]
    flags += ["--verify", 'test "$(cat {name}.txt)" = good', "--provider-wait", "0"]
    async with open_scripted_model(script) as model:
        with variables(model.env):
            code, _, err = await cli("batch", rows, *flags)
    assert code == 0, err
    with output.open(newline="") as file:
        lines = {line["name"]: line for line in csv.DictReader(file)}
    for name in AGENTS:
        line = lines[name]
        assert (line["harness"], line["output"]) == (name, f"Wrote {name}.txt.")
        assert line["changes"] == "1 file, +1 -0"
        log = (await cli("logs", name))[1]
        assert "> bash: cat " in log
        failed = log.count("verify failed")
        assert (failed, log.count("verify passed")) == (1 if name == "codex" else 0, 1)
    code, _, err = await cli("merge", "--batch", "mixed", "--into", "all", "--verify", "true")
    assert code == 0, err
    assert [git("show", f"all:{name}.txt") for name in AGENTS] == ["good"] * 3
    added = git("diff", "--name-only", "main", "all").split()
    assert sorted(added) == sorted(f"{name}.txt" for name in AGENTS)
    assert (git("status", "--porcelain"), Path("pi.txt").exists()) == ("", False)
