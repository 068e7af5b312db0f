"""Runs the programs in examples/, on real Pi with a scripted model."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from nursery_agents.store import Store
from nursery_agents.testing import Call, Reply, open_scripted_model
from tests.support import HANG, bash, git, read_until, submit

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


async def test_the_service_keeps_limits_and_budgets_and_goes_on_after_a_drain(pi):
    is_restarted = False

    def script(request):
        if request.prompt == "spend":
            return Reply("dear", input_tokens=1_000_000)
        if request.prompt == "long" and not is_restarted:
            return HANG
        if request.prompt == "read":  # This job runs until the test writes to the pipe.
            return "read it" if request.turn else Call("read", {"path": "pipe"})
        return request.prompt

    @asynccontextmanager
    async def service(seconds_to_drain):
        options = launch("service.py", ["s", seconds_to_drain], pi, model)
        process = await trio.lowlevel.open_process(**options, stdout=subprocess.PIPE)
        async with process.stdout:
            await read_until(process.stdout, "listening")
            try:
                yield process
            except BaseException:
                process.kill()
                raise
            finally:
                code = await process.wait()
        assert code == 0

    async def send(line, until="\n"):
        async with await trio.open_unix_socket("s/socket") as client:
            await client.send_all(f"{line}\n".encode())
            return (await read_until(client, until)).decode().split()[0]

    async def until_states(*wanted):
        async with Store("s").watch() as changes:
            async for children in changes:
                if tuple(child.state for child in children[-len(wanted) :]) == wanted:
                    return

    def unfinished():
        return sorted(job.read_text() for job in Path("s").glob("*.job"))

    os.mkfifo("pipe")
    async with open_scripted_model(script) as model:
        async with service("1000") as process:
            await send("free spend", until="dear")
            await send("free more", until="the group 'free' has stopped")
            await send("acme read")
            async with await trio.open_file("pipe", "w"):  # This waits until the agent reads.
                process.terminate()
                await read_until(process.stdout, "draining")
                await send("acme meanwhile")
        assert unfinished() == ["acme meanwhile"]
        async with service("0") as process:
            await until_states("completed")
            await send("free again", until="the group 'free' has stopped")
            for _ in range(3):
                await send("beta long")
            await until_states("running", "running", "queued")
            process.terminate()
        assert unfinished() == ["beta long"] * 3
        is_restarted = True
        async with service("1000") as process:
            await until_states(*["completed"] * 3)
            process.terminate()
    answers = [file.read_text() for file in sorted(Path("s").glob("*.answer"))]
    paid = [answer for answer in answers if "has stopped" not in answer]
    assert (unfinished(), paid) == ([], ["dear", "read it", "meanwhile", "long", "long", "long"])
    assert [request.prompt for request in model.requests].count("spend") == 1
