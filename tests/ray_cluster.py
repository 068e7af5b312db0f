"""A real Ray cluster of two nodes, which speaks only on loopback.

Each node runs under a keeper, in a process that is no child of the caller and ends with it.
"""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents._util.services import open_services
from nursery_agents._workspace.commands import Commands
from nursery_agents.runners import RayRunner

ON_RAY = pytest.mark.xdist_group("ray")
DRIVER_ENV = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback alone.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # A delta's end is held back if it may begin a secret, and no test's delta ends in this letter.
    "RAY_AUTH_TOKEN": f"Z{secrets.token_hex()}",
}
CPUS = 2
ONLY_THE_WORKER_HAS = 2_000_000_000  # Bytes.
SETTINGS = {
    **DRIVER_ENV,
    "RAY_worker_niceness": "0",  # Otherwise other tests would starve Ray's workers.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_enable_worker_prestart": "0",
}
# `ray start` will not join a cluster on loopback.
START = """
import json, sys
from nursery_agents.runners._ray.relay import without_api_server
from ray._private.node import Node
from ray._private.parameter import RayParams
options = json.loads(sys.argv[1])
is_head = "gcs_address" not in options
with without_api_server():
    node = Node(RayParams(**options), head=is_head, shutdown_at_exit=False, spawn_reaper=False)
print(node.gcs_address)
"""


class Node:
    """One running node. Its processes end when `stop` closes the stdin of their launcher."""

    def __init__(self, name, folder, **options):
        options |= {"node_name": name, "node_ip_address": "127.0.0.1", "temp_dir": folder}
        options |= {"object_store_memory": 80 << 20, "include_log_monitor": False}
        options |= {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
        env = {"PATH": os.environ["PATH"], "HOME": folder, "TMPDIR": folder, "NODE_NAME": name}
        env["NODE_TOKEN"] = "made-up-token-of-a-node-38c1"
        self._launcher = subprocess.Popen(
            [sys.executable, __file__, json.dumps(options)],
            env={**env, **SETTINGS},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._launcher.wait()
        pid, code, output = json.loads(self._launcher.stdout.readline())
        self.root = psutil.Process(pid)
        if code:
            self.stop()
            raise RuntimeError(output)
        self.head_address = output.split()[-1]

    def processes(self, words):
        """Return this node's processes that have these words in their command line."""
        found = []
        for process in self.root.children(recursive=True):
            with suppress(psutil.Error):
                if words in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def stop(self):
        if not self._launcher.stdin.closed:
            self._launcher.stdin.close()
            with self._launcher.stdout as output:
                output.read()


class Cluster:
    """A head and a worker. Only the worker has the memory `ONLY_THE_WORKER_HAS`."""

    def __init__(self, folder, cpus, stack):
        self.folder = Path(folder)
        self._cpus = cpus
        self._stack = stack
        self.head = self._start("head", memory=ONLY_THE_WORKER_HAS // 2, no_monitor=True)
        self.address = self.head.head_address
        self.start_worker()

    def start_worker(self):
        self.worker = self._start("worker", memory=ONLY_THE_WORKER_HAS, gcs_address=self.address)

    def runner(self, local=None, **options):
        return RayRunner(self.address, runner=local, **options)

    def _start(self, name, **options):
        node = Node(name, str(self.folder), num_cpus=self._cpus, **options)
        self._stack.callback(node.stop)
        return node


@contextmanager
def open_cluster(cpus=CPUS):
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as folder, ExitStack() as stack:
        yield Cluster(folder, cpus, stack)


async def keep_node(options):
    """Start a node under a keeper, print the outcome, and keep the node until stdin closes."""
    async with open_services() as services, Commands(services) as commands:
        env = {"TMPDIR": os.environ["TMPDIR"]}
        outcome = await commands.run([sys.executable, "-c", START, options], Path("/"), env)
        print(json.dumps([os.getpid(), *outcome]), flush=True)
        await trio.lowlevel.wait_readable(0)


if __name__ == "__main__" and not os.fork():
    trio.run(keep_node, sys.argv[1])
