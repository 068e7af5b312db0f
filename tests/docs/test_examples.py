"""Runs the programs in examples/, on real Pi with a scripted model."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from nursery_agents.testing import open_scripted_model
from tests.support import bash, git, obey, read_until, submit

EXAMPLES = Path(__file__).parents[2] / "examples"


def launch(name, arguments, pi, model):
    command = [sys.executable, "-W", "error", EXAMPLES / name, *arguments]
    return {"command": command, "env": pi.environment(model)}


@pytest.mark.extended
async def test_review_files(pi):
    async with open_scripted_model(lambda r: submit(risk="low", findings=[r.prompt])) as model:
        for paths in (["a.py"], ["b.py", "a.py"]):
            options = launch("review_files.py", paths, pi, model)
            done = await trio.run_process(**options, capture_stdout=True)
    assert done.stdout == b"b.py\n  low\n  Review b.py\na.py\n  low\n  Review a.py\n"
    assert len(model.requests) == 2


@pytest.mark.extended
async def test_best_of_n(pi, repository):
    edits = iter(["seq 5 > fix", "seq 2 > fix", "touch wrong"])
    async with open_scripted_model(lambda r: "Done." if r.turn else bash(next(edits))) as model:
        options = launch("best_of_n.py", ["Fix it", "test -s fix", "3"], pi, model)
        done = await trio.run_process(**options, capture_stdout=True)
    assert done.stdout.endswith(b"# 1 file, +2 -0, the smallest of 2\n")
    assert git("show", f"{done.stdout.split()[2].decode()}:fix") == "1\n2"


async def test_service(pi):
    async with open_scripted_model(obey) as model:
        options = launch("service.py", ["s.sock"], pi, model)
        service = await trio.lowlevel.open_process(**options, stdout=subprocess.PIPE)
        async with service.stdout as log:
            await read_until(log, "listening")
            for prompt, answer, end in (
                (b"hang\n", "partial", "cancelled"),
                (b"hello\n", "hello\n[finished]", "completed"),
            ):
                async with await trio.open_unix_socket("s.sock") as client:
                    await client.send_all(prompt)
                    await read_until(client, answer)
                await read_until(log, end)
            service.send_signal(signal.SIGINT)
            assert (await service.wait(), Path("s.sock").exists()) == (0, False)
