"""A service for three tenants, each with a limit and a budget. Its jobs outlast a restart.

python examples/service.py FOLDER [SECONDS_TO_DRAIN]
echo "acme Summarise README.md" | nc -U FOLDER/socket    # Prints the job's id, then its answer.
"""

import os
import signal
import sys
import time
from contextlib import suppress

import trio

from nursery_agents import Budget, Child, Group, SupervisorClosedError, Task, open_supervisor

MAX_REQUEST_BYTES = 100_000
MAX_JOBS_PER_TENANT = 1_000


class Service:
    """Keeps each job in a file until the job has ended, and then keeps the answer in its place."""

    def __init__(self, folder: trio.Path, tenants: list[Group], nursery: trio.Nursery) -> None:
        self._folder = folder
        self._tenants = {group.name: group for group in tenants}
        self._nursery = nursery

    async def take_up_jobs(self) -> None:
        for job in sorted(await self._folder.glob("*.job")):
            self._start(job, await job.read_text())

    async def serve(self, client: trio.SocketStream) -> None:
        with suppress(trio.BrokenResourceError, SupervisorClosedError):
            request = await read_line(client)
            name, _, prompt = request.partition(" ")
            if name not in self._tenants or not prompt or "\0" in prompt:
                await client.send_all(b"send a tenant's name and a prompt, on one line\n")
            elif len(self._tenants[name].children) >= MAX_JOBS_PER_TENANT:
                await client.send_all(b"too many jobs\n")
            else:
                job = self._folder / f"{time.time_ns()}.job"
                await write_whole(job, request)
                try:
                    child = self._start(job, request)
                finally:  # After the drain, the job waits for the next start.
                    await client.send_all(f"{job.stem}\n".encode())
                result = await child.wait()  # The job goes on if the client leaves.
                await client.send_all(f"{result.error or result.output}\n".encode(errors="replace"))

    def _start(self, job: trio.Path, request: str) -> Child:
        name, _, prompt = request.partition(" ")
        # With its key, a job that was started before a restart finds its result or conversation.
        child = self._tenants[name].spawn(Task(prompt, tools=["read"], key=job.stem))
        self._nursery.start_soon(self._keep_answer, job, child)
        return child

    async def _keep_answer(self, job: trio.Path, child: Child) -> None:
        result = await child.wait()
        if result.cancelled_by != "drain":
            await write_whole(job.with_suffix(".answer"), result.error or result.output)
            await job.unlink()
        print(job.stem, result.stop_reason, flush=True)


async def read_line(client: trio.SocketStream) -> str:
    """Return the client's first line, or "" if the client leaves first or sends too much."""
    line = b""
    async for data in client:
        line += data
        if len(line) > MAX_REQUEST_BYTES:
            break
        if line.endswith(b"\n"):
            return line.decode(errors="replace").strip()
    return ""


async def write_whole(file: trio.Path, text: str) -> None:
    draft = file.with_suffix(".draft")
    await draft.write_text(text, errors="replace")
    await draft.rename(file)


async def listen(path: trio.Path) -> trio.SocketListener:
    socket = trio.socket.socket(trio.socket.AF_UNIX)
    await path.unlink(missing_ok=True)
    await socket.bind(os.fspath(path))
    await path.chmod(0o600)  # A client spends your money and reads your files.
    socket.listen()
    return trio.SocketListener(socket)


async def main(folder: trio.Path, seconds_to_drain: float) -> None:
    await folder.mkdir(0o700, exist_ok=True)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            open_supervisor(max_concurrency=6, store=folder / "store.db") as supervisor,
            supervisor.group("acme", limit=4, budget=Budget(cost=50), priority=1, resume=True) as a,
            supervisor.group("beta", limit=2, budget=Budget(cost=20), resume=True) as b,
            supervisor.group("free", limit=1, budget=Budget(cost=1), resume=True) as c,
            trio.open_nursery() as jobs,
            trio.open_nursery() as clients,
        ):
            service = Service(folder, [a, b, c], jobs)
            await service.take_up_jobs()
            clients.start_soon(
                trio.serve_listeners, service.serve, [await listen(folder / "socket")]
            )
            print("listening", flush=True)
            await anext(signals)
            print("draining", flush=True)
            await supervisor.drain(seconds_to_drain)
            clients.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main, trio.Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 60)
