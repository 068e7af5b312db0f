"""The application that supervises the children of the kill matrix: `parent.py JSON`.

It prints a line of JSON with the pids that the test needs. If it lives to leave the supervisor's
block, it prints another line with the results. It then waits for its stdin to close, so that the
test sees the processes as they were when the block ended.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import trio
import trio.testing

from nursery_agents import Sandbox, Task, Timeouts, Worktree, open_supervisor
from nursery_agents.process import keeper_client, keeper_servers
from nursery_agents.runners import Graces, SdkRunner, SubprocessRunner

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
import macos

# This clock runs in real time, but can jump over the idle timeout once the child is ready.
CLOCK = trio.testing.MockClock(rate=1)
IDLE_SECONDS = 20
FACTS = ("stop_reason", "exit_code", "leftovers", "survivors")


def print_json(**facts):
    print(json.dumps(facts), flush=True)


def block_all_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())


async def until_ready(stream):
    async with stream:
        async for event in stream:
            if "ready" in getattr(event, "text", getattr(event, "preview", "")):
                return


def die_on_the_sigterm_rung():
    terminate = keeper_client.KeeperClient.terminate

    async def terminate_and_die(self):
        with trio.move_on_after(0.05):
            await terminate(self)
        os.kill(os.getpid(), signal.SIGKILL)

    keeper_client.KeeperClient.terminate = terminate_and_die


async def main(command, ending, mode, graces, count, env, in_host, sandbox, repository):
    if mode == "trace":
        keeper_servers._BOOTSTRAP = macos.bootstrap(keeper_servers._BOOTSTRAP)
    descriptors = psutil.Process().num_fds()
    runner = (SdkRunner if in_host else SubprocessRunner)(command, graces=Graces(**graces), env=env)
    timeouts = Timeouts(idle=IDLE_SECONDS if ending == "timeout" else 100, tool=100)
    task = Task(
        "task",
        cwd=repository,
        worktree=Worktree("HEAD") if repository else None,
        sandbox=Sandbox(write=[os.getcwd()]) if sandbox == "whole" else None,
    )
    with suppress(KeyboardInterrupt):
        async with open_supervisor(runner=runner, timeouts=timeouts) as supervisor:
            children = [supervisor.spawn(task) for _ in range(count)]
            streams = [child.events() for child in children]
            async with trio.open_nursery() as nursery:
                for stream in streams:
                    nursery.start_soon(until_ready, stream)
            [server] = set(psutil.Process().children()) - {psutil.Process(BYSTANDER.pid)}
            keepers = [keeper.pid for keeper in server.children()]
            print_json(
                bystander=BYSTANDER.pid, server=server.pid, leader=children[0].pid, keepers=keepers
            )
            if ending == "timeout":
                CLOCK.jump(IDLE_SECONDS)
            if ending == "mid-ladder":
                die_on_the_sigterm_rung()
            if ending in {"cancel", "mid-ladder"}:
                children[0].cancel()
    print_json(
        leaked_descriptors=psutil.Process().num_fds() - descriptors,
        results=[{name: getattr(child.result, name) for name in FACTS} for child in children],
    )


for number in (signal.SIGHUP, signal.SIGTERM):  # The tests may run under nohup.
    signal.signal(number, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
# Any signal that reaches the bystander stays pending, where the test can see it.
BYSTANDER = subprocess.Popen(
    ["sleep", "150"], stdout=subprocess.DEVNULL, process_group=0, preexec_fn=block_all_signals
)
trio.run(lambda: main(**json.loads(sys.argv[1])), clock=CLOCK)
sys.stdin.read()
