"""Running the command line from a test."""

import json
import os
import sys

import trio

CLI = [sys.executable, "-m", "nursery_agents"]


async def cli(*arguments, env=None, stdin=b""):
    """Run the command line to its end. Return its exit code, stdout and stderr."""
    done = await trio.run_process(
        [*CLI, *arguments],
        env={**os.environ, **(env or {})},
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def results(text):
    """The results in a batch's JSON Lines output."""
    return [json.loads(line) for line in text.splitlines()]
