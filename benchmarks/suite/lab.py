"""Running each measurement in a fresh process, under the same conditions for every client.

All clients get the managed Pi and Node, an empty home and working folder, no session file,
`PI_OFFLINE=1` and one compile cache, which a first, uncounted task warms. A probe's clock starts
after its imports and stops when its last process is reaped. Memory is read from this process, and
not by the probe.
"""

import compileall
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property
from pathlib import Path
from subprocess import PIPE, check_output

import trio

from nursery_agents.pi.locate import managed_command
from nursery_agents.process.keepers.system import become_subreaper

from . import work
from .meters import pss, tree

SDK, SUBPROCESS = RUNNERS = ("SdkRunner", "SubprocessRunner")
PEERS = ("pi-agent-python-sdk", "pi-py-sdk")
BARE_SDK, BATCH = "Pi's bare SDK", "batch"
_PROBES = {
    **dict.fromkeys(RUNNERS, "ours.tasks"),
    **dict.fromkeys(PEERS, "peers.tasks"),
    BARE_SDK: "bare_sdk.tasks",
    BATCH: "batch.tasks",
}
_RELEASE = "15408e4"
_CHECKOUT = Path(__file__).parents[2]
_SAMPLE_SECONDS = 0.5
_SAMPLER_SHARE = 0.05  # Of a core, at most: reading PSS walks every page.
_LONGEST_HOLD = 180


async def together(*calls):
    """Run async functions at the same time, and return their results in their order."""
    results = [None] * len(calls)

    async def run(index):
        results[index] = await calls[index]()

    async with trio.open_nursery() as nursery:
        for index in range(len(calls)):
            nursery.start_soon(run, index)
    return results


class Lab:
    """The folder and environment in which probes run.

    Args:
        quick: Makes every size tiny.
        source: The folder from which the probes import the library.
    """

    def __init__(self, folder, quick, source=_CHECKOUT / "src"):
        self.folder = folder
        self.quick = quick
        self.pi = managed_command() or sys.exit("Run `nursery-agents install-pi` first.")
        self._results = {}
        self._warm = set()
        for name in ("agent", "home", "tmp", "work"):
            (folder / name).mkdir()
        (folder / "work" / work.FILE_NAME).write_text(work.FILE_TEXT)
        compileall.compile_dir(source, quiet=1)
        self._env = {
            "HOME": str(folder / "home"),
            "PATH": f"{Path(self.pi[0]).parent}:{os.environ['PATH']}",
            "PI_CODING_AGENT_DIR": str(folder / "agent"),
            "PI_OFFLINE": "1",
            "PYTHONPATH": f"{source}:{_CHECKOUT}",
            "TMPDIR": str(folder / "tmp"),
        }

    @cached_property
    def release(self):
        """The lab of the last release, or of HEAD with `--quick`, since CI may have no history."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        commit = self.size(_RELEASE, "HEAD")
        archive = check_output(["git", "archive", commit, "src"], cwd=_CHECKOUT)
        check_output(["tar", "-x"], input=archive, cwd=folder)
        return Lab(folder, self.quick, folder / "src")

    @cached_property
    def twin(self):
        """A second lab of this checkout, since a lab serves one run of the real Pi at a time."""
        return Lab(Path(tempfile.mkdtemp(dir=self.folder)), self.quick)

    def size(self, full, quick):
        """Choose between the value for a real run and the value for `--quick`."""
        return quick if self.quick else full

    @contextmanager
    def variables(self, more):
        """Open a block in which every new process gets these variables too."""
        usual = self._env
        self._env = usual | more
        try:
            yield
        finally:
            self._env = usual

    async def probe(self, name, *, watchers=(), **arguments):
        """Run a probe and return its figures. Each of `watchers` runs meanwhile, with its pid."""
        async with trio.open_nursery() as nursery:
            async with self._open("probes") as process:
                for watcher in watchers:
                    nursery.start_soon(watcher, process.pid)
                await process.stdin.send_all(json.dumps([name, arguments]).encode())
                await process.stdin.aclose()
                output = b"".join([data async for data in process.stdout])
            nursery.cancel_scope.cancel()
        return json.loads(output)

    async def client(self, client, command, prompts, concurrency, *, watch_stalls=False, **more):
        """Have one of our runners, `batch` or a peer run `prompts`, with `command` as Pi."""
        return await self.probe(
            _PROBES[client],
            client=client,
            command=command,
            prompts=prompts,
            concurrency=concurrency,
            watch_stalls=watch_stalls,
            **more,
        )

    async def real_pi(self, client, kind, tasks, concurrency, **options):
        """Run tasks on the real Pi. Rows that ask for the same measurement share it.

        Options:
            latency: Seconds before each answer.
            hold: The model ends no task until every task's last request is open. This adds the
                tree's PSS at that moment as `held`, which is missing if the moment never came.
            watch: Adds the event loop's stalls, and the tree's `peak` PSS.
            reuse: A peer keeps its processes.
            sandbox, repository, subscribe: As in the probe `ours.tasks`.
            repeat: Tells measurements apart that are otherwise the same.
        """
        await self.warm_up(client)
        key = (client, kind, tasks, concurrency, *sorted(options.items()))
        if key not in self._results:
            options.pop("repeat", None)
            self._results[key] = await self._real_pi(client, kind, tasks, concurrency, **options)
        return self._results[key]

    async def warm_up(self, client):
        """Fill the compile cache for `client`, unless that is done or the figures mean nothing."""
        uses_sdk = client in (SDK, BATCH, BARE_SDK)
        cache = "SDK" if uses_sdk else "Pi process"  # These load different files.
        if cache not in self._warm and not self.quick:
            self._warm.add(cache)
            await self._real_pi(client, "echo", 1, 1)

    async def _real_pi(
        self, client, kind, tasks, concurrency, *, latency=0, hold=False, watch=False, **more
    ):
        memory = {"peak": 0}

        async def sample(pid):
            while True:
                began = time.thread_time()
                memory["peak"] = max(memory["peak"], pss(tree(pid)))
                cost = time.thread_time() - began
                await trio.sleep(max(_SAMPLE_SECONDS, cost / _SAMPLER_SHARE))

        async def measure_and_release(pid):
            with trio.move_on_after(_LONGEST_HOLD):
                await model.stdout.receive_some()
                memory["held"] = pss(tree(pid))
                memory["peak"] = max(memory.values())
            await model.stdin.send_all(b"\n")

        async with self._open("model", str(latency), str(tasks if hold else 0)) as model:
            self._point_pi_at(int(await model.stdout.receive_some()))
            prompts = [f"{kind} {number}" for number in range(tasks)]
            watchers = []
            if watch:
                watchers.append(sample)
            if hold:
                watchers.append(measure_and_release)
            more |= {"watch_stalls": watch, "watchers": watchers}
            return await self.client(client, self.pi, prompts, concurrency, **more) | memory

    def _point_pi_at(self, port):
        provider = {
            "baseUrl": f"http://127.0.0.1:{port}/v1",
            "api": "openai-completions",
            "apiKey": "none",
            "models": [{"id": work.MODEL}],
        }
        # The folder is made anew, since a Pi that was killed may have left a lock in it that would
        # crash the next Pi.
        agent = self.folder / "agent"
        shutil.rmtree(agent)
        agent.mkdir()
        defaults = {"defaultProvider": work.PROVIDER, "defaultModel": work.MODEL}
        (agent / "settings.json").write_text(json.dumps(defaults))
        (agent / "models.json").write_text(json.dumps({"providers": {work.PROVIDER: provider}}))

    @asynccontextmanager
    async def _open(self, module, *arguments):
        process = await trio.lowlevel.open_process(
            [sys.executable, "-m", f"{__package__}.{module}", *arguments],
            stdin=PIPE,
            stdout=PIPE,
            cwd=self.folder / "work",
            env=self._env,
            preexec_fn=become_subreaper,  # This outlasts exec, so a probe need not import it.
        )
        try:
            async with process.stdout:
                async with process.stdin:
                    yield process
                if await process.wait():
                    raise RuntimeError(f"the {module} process exited with {process.returncode}")
        finally:
            process.kill()
            with trio.CancelScope(shield=True):
                await process.wait()
