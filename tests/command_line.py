"""Running the command line from a test."""

import io
import json
import os
import sys
from contextlib import contextmanager

import trio

from nursery_agents.cli.app import dispatch
from nursery_agents.cli.terminal import Terminal

CLI = [sys.executable, "-m", "nursery_agents"]
# `pi` replaces its process, and the installers let npm write to the process's own stderr.
NEED_A_PROCESS = ("pi", "install-pi", "install-harness")


async def cli(*arguments, env=None, stdin=b""):
    """Run the command line to its end, in a thread. Return its exit code, stdout and stderr.

    The test's other tasks, such as a scripted model, go on meanwhile. `env` is added to this
    process's environment for the time of the call, and the call cannot be cancelled.
    """
    if arguments and arguments[0] in NEED_A_PROCESS:
        return await cli_process(*arguments, env=env, stdin=stdin)
    streams = [io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (stdin, b"", b"")]
    words = list(map(os.fspath, arguments))
    with variables(env or {}):
        code = await trio.to_thread.run_sync(dispatch, words, Terminal(*streams))
    out, err = (stream.detach().getvalue().decode() for stream in streams[1:])
    return code, out, err


async def cli_process(*arguments, env=None, stdin=b""):
    """Like `cli`, in a real process: for signals, descriptors, an exit, or parallel commands."""
    done = await trio.run_process(
        [*CLI, *arguments],
        env={**os.environ, **(env or {})},
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()


@contextmanager
def variables(env):
    """Set these variables for a block. Others are left alone, since threads may be reading them."""
    before = {name: os.environ.get(name) for name in env}
    os.environ.update({name: os.fspath(value) for name, value in env.items()})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def results(text):
    """The results in a batch's JSON Lines output."""
    return [json.loads(line) for line in text.splitlines()]
