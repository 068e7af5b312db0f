"""A script that removes from Python what Windows lacks, and then uses the package."""

import importlib
import os
import signal
import socket
import sys

import trio

# These libraries choose their code by the platform as they load, and are not what is tested.
for name in [
    "asyncio",
    "cattrs",
    "ctypes",
    "cyclopts",
    "h11",
    "platformdirs",
    "psutil",
    "rich.live",
]:
    importlib.import_module(name)
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "grp", "termios"]))
for module, names in {
    os: "fork setsid getuid geteuid getsid killpg waitid WNOHANG WUNTRACED O_NOFOLLOW O_NONBLOCK",
    signal: "SIGKILL SIGHUP SIGCHLD SIGPIPE SIGQUIT SIGXFSZ SIGCONT pthread_sigmask",
    socket: "SCM_RIGHTS recv_fds",
    trio.lowlevel: "FdStream",
}.items():
    for name in names.split():
        delattr(module, name)


async def main():
    from nursery_agents import open_supervisor
    from nursery_agents.testing import ScriptedRunner, open_scripted_model

    async with open_supervisor(runner=ScriptedRunner({"task": "ok"})) as supervisor:
        print((await supervisor.run("task")).value)
    for block in (open_supervisor(), open_scripted_model({})):
        try:
            async with block:
                pass
        except RuntimeError as error:
            print(error)


trio.run(main)
importlib.import_module("nursery_agents.cli").main()
