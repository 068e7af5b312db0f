"""Whole programs on real Pi: a web service, a notebook, and a script that gets Ctrl-C."""

import asyncio
import json
import socket
import subprocess
import sys
from pathlib import Path

import nbformat
import psutil
import trio
from nbclient import NotebookClient

from nursery_agents import aio
from nursery_agents.testing import open_scripted_model
from tests.support import alive, obey, open_fifo, read_until

EXAMPLES = Path(__file__).parents[2] / "examples"
# The agent's command leaves a process in a session of its own, and writes that process's id.
LINGER = "$ setsid sleep 1000 & echo $! > started; wait"


def tree_of(pid, root):
    """Return a process and its ancestors below `root`, except for the shared keeper server."""
    line = [pid, *(each.pid for each in psutil.Process(pid).parents())]
    return line[: line.index(root) - 1]


async def post(port, prompt):
    client = await trio.open_tcp_stream("127.0.0.1", port)
    body = json.dumps({"prompt": prompt})
    head = f"Host: test\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
    await client.send_all(f"POST /ask HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
    return client


async def test_a_client_that_leaves_fastapi_has_its_agents_tree_gone(pi):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        Path("log.json").write_text(
            '{"version": 1, "root": {"level": "INFO", "handlers": ["out"]},'
            '"handlers": {"out": {"class": "logging.StreamHandler"}}}'
        )
        command = [sys.executable, "-m", "uvicorn", "fastapi_app:app", "--app-dir", EXAMPLES]
        command += ["--fd", str(listener.fileno()), "--log-config", "log.json"]
        async with open_scripted_model(obey) as model, open_fifo("started") as started:
            server = await trio.lowlevel.open_process(
                command,
                env=pi.environment(model),
                pass_fds=[listener.fileno()],
                stderr=subprocess.PIPE,
            )
            async with server.stderr as log:
                try:
                    async with await post(port, LINGER), await post(port, "hello") as other:
                        tree = tree_of(int(await started.receive_some()), server.pid)
                        assert b"hello" in await read_until(other, "[completed]")
                        assert [alive(pid) for pid in tree] == [True] * len(tree)
                    await read_until(log, "cancelled")
                    assert (len(tree) >= 3, list(filter(alive, tree))) == (True, [])
                finally:
                    server.terminate()
                    with trio.CancelScope(shield=True):
                        await server.wait()
                assert b"Traceback" not in b"".join([data async for data in log])


CELLS = {
    "sync": """
with sync.open_supervisor() as supervisor:
    print(supervisor.run("an answer").value)
    child = supervisor.spawn(LINGER)
    child.wait()
""",
    "aio": """
async with aio.open_supervisor() as supervisor:
    print((await supervisor.run("an answer")).value)
    child = supervisor.spawn(LINGER)
    await child.wait()
""",
}
AFTERWARDS = """
import psutil, threading
threads = [each.name for each in threading.enumerate() if each not in threads_before]
print(child.state, child.result.exit_code, psutil.Process().children(), threads)
"""


def test_a_notebook_gets_an_answer_and_its_interrupt_runs_the_ladder(pi, tmp_path):
    start = f"import threading\nfrom nursery_agents import aio, sync\nLINGER = {LINGER!r}"
    cells = [start, "threads_before = threading.enumerate()"]
    cells += [CELLS["sync"], AFTERWARDS, CELLS["aio"], AFTERWARDS]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client = NotebookClient(notebook, kernel_name="python3", allow_errors=True)
    lingering = []

    async def interrupt_twice():
        for _ in CELLS:
            reader = await asyncio.create_subprocess_exec("cat", "started", stdout=subprocess.PIPE)
            lingering.append(int((await reader.communicate())[0]))
            await client.km.interrupt_kernel()

    async def main():
        async with aio.open_scripted_model(obey) as model, asyncio.TaskGroup() as tasks:
            own_folders = {"IPYTHONDIR": str(tmp_path), "JUPYTER_RUNTIME_DIR": str(tmp_path)}
            interrupts = tasks.create_task(interrupt_twice())
            await client.async_execute(env=pi.environment(model) | own_folders)
            assert interrupts.done(), notebook

    subprocess.run(["mkfifo", "started"], check=True)
    asyncio.run(main())
    shown = [[each.get("ename") or each.text for each in cell.outputs] for cell in notebook.cells]
    assert shown[2:] == [
        ["an answer\n", "KeyboardInterrupt"],
        ["cancelled 130 [] []\n"],
        ["an answer\n", "CancelledError"],
        ["cancelled 130 [] []\n"],
    ]
    assert list(filter(alive, lingering)) == []


ASYNCIO_SCRIPT = """
import asyncio, os, signal, threading
from nursery_agents import Task, aio
from nursery_agents.testing import Call, ScriptedRunner

children = []

async def press_twice() -> str:
    try:
        signal.raise_signal(signal.SIGINT)
        await asyncio.Future()
    finally:
        asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)

async def main():
    runner = ScriptedRunner({"task": Call("press_twice")}, stop_delay=0.2)
    async with aio.open_supervisor(runner=runner) as supervisor:
        children.append(supervisor.spawn(Task("task", tools=[press_twice])))

try:
    asyncio.run(main())
except KeyboardInterrupt:
    print(children[0].state, threading.active_count())
"""


def test_asyncio_run_ends_after_teardown_when_ctrl_c_comes_twice():
    command = [sys.executable, "-W", "error", "-c", ASYNCIO_SCRIPT]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.stdout, done.stderr) == ("cancelled 1\n", "")
