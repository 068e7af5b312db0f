"""SIGKILL at seeded moments of `batch --worktree --verify --retries` on real Pi, and a resume.

Run by `make test-kills`, with KILLS as their number. The kills come in rounds, each on a new batch.
Each edit of an agent's has a token, which it also notes outside its worktree once it has made it.
"""

import csv
import itertools
import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import trio

from nursery_agents.store import Store
from tests.command_line import CLI
from tests.support import HANG, bash, git, read_until, wait_for_orphans
from tests.workspace.support import COMMIT, commit_all, leftovers, refs, users_state

KILLS_PER_ROUND = 5
ROUNDS = int(os.environ.get("KILLS", "10")) // KILLS_PER_ROUND
ROWS = 24
LONGEST_LIFE = 2.5  # Seconds from the plan to the kill. Pi starts, and several rows end, in this.


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", range(ROUNDS))
async def test_no_edit_is_lost_and_no_folder_is_unnamed(
    seed, model, repository, orphanage, tmp_path
):
    commit_all(f"for n in $(seq {ROWS}); do echo $n > $n.row; done")
    chance, tokens, made = random.Random(seed), itertools.count(), tmp_path / "made"
    before, failed_once, said = users_state(), set(), ""

    def script(request):
        """Every third row fails a check and is retried. Some rows commit, and some leave notes."""
        path = request.prompt
        number, token = int(Path(path).stem), f"token-{next(tokens)}-"
        if request.turn == 2 and number == 9 and kill:
            return HANG  # This is the last row, so no machine is too fast for its kill.
        if request.turn == 2:
            return "Done."
        if request.turn == 0 and number % 3 == 0 and path not in failed_once:
            failed_once.add(path)
            return bash("touch bad")
        file = "ignored" if request.turn and number % 4 == 0 else path
        then = f"; {COMMIT} step -a" if number % 2 else ""
        return bash(f"echo {token} >> {file} && echo {token} >> {made}{then}")

    command = [*CLI, "batch", "--glob", "*.row", "--prompt", "{path}", "--worktree", "-j", "3"]
    command += [
        "--verify",
        "date > report; test ! -e bad && grep token {path}",
        "--verify-tries",
        "1",
    ]
    command += ["--retries", "2", "--retry-on", "verify_failed", "-o", "../out.csv", "--resume"]
    command += ["--runtime", "subprocess" if seed % 4 == 3 else "auto"]
    async with model(script):
        for kill in [True] * KILLS_PER_ROUND + [False]:
            process = await trio.lowlevel.open_process(command, stderr=subprocess.PIPE)
            async with process.stderr:
                heard = await read_until(process.stderr, "\nbatch ")
                if kill:
                    await trio.sleep(chance.uniform(0, LONGEST_LIFE))
                    process.kill()
                code = await process.wait()
                said += (heard + b"".join([data async for data in process.stderr])).decode()
            assert code == (-9 if kill else 0), said
            if not kill or chance.random() < 0.5:  # Otherwise the resume finds keepers at work.
                await trio.to_thread.run_sync(wait_for_orphans)

    with (tmp_path / "out.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert sorted(row["path"] for row in rows) == sorted(f"{n + 1}.row" for n in range(ROWS))
    assert all("token" in git("show", f"{row['branch']}:{row['path']}") for row in rows)
    store, named = Store(), set(re.findall(r"left files in (.+), which", said))
    children = await store.children()
    for result in filter(None, [await store.result(child.id) for child in children]):
        named.update(each.changes.folder for each in result.attempts if each.changes)
    folders = {Path(folder) for folder in named if folder}
    assert {name for name in leftovers() if not name.endswith(".json")} == {f.name for f in folders}
    saved = git("log", "--all", "--patch")
    saved += "".join(file.read_text() for folder in folders for file in folder.glob("ignored"))
    assert [token for token in made.read_text().split() if token not in saved] == []
    assert "report" not in git("log", "--all", "--name-only", "--format=")
    assert Counter(child.state for child in children)["completed"] == ROWS
    assert [name for name in refs() if not name.startswith("refs/heads/")] == []
    assert (users_state(), git("fsck", "--no-dangling")) == (before, "")
    print(f"{len(made.read_text().split())} edits, {said.count('a killed run left')} rescues")
