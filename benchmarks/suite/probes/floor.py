"""The floor, which is the least that cancelling can cost: a blocking loop with no keepers."""

import json
import resource
import subprocess

from ..meters import stopwatch
from ..stand_ins import QUIET


def _start(command, prompt):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    _send(process, {"id": "1", "type": "prompt", "message": prompt})
    return process


def _send(process, command):
    process.stdin.write(json.dumps(command).encode() + b"\n")
    process.stdin.flush()


def cancel(count):
    """Time aborting `count` stand-ins, reading that each has settled, and reaping them all."""
    processes = [_start(["sh", "-c", QUIET], "wait") for _ in range(count)]
    for process in processes:
        assert json.loads(process.stdout.readline())["type"] == "agent_start"
    with stopwatch() as figures:
        for process in processes:
            _send(process, {"id": "2", "type": "abort"})
        for process in processes:
            assert json.loads(process.stdout.readline())["type"] == "agent_settled"
            process.stdin.close()
        for process in processes:
            assert process.wait() == 0
            process.stdout.close()
    return figures | {"shells_cpu": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])}
