"""A stand-in for Pi, as each kind of child in the kill matrix: `stand_in.py KIND ENDING`.

A test copies it into a folder together with `fake_pi.py`.

It starts its descendants, and only then accepts the prompt. In the folder that LOGS names, the file
`born` gets the pid of each process, and the file `terminated` gets a pid for each SIGTERM that
arrives. In a whole sandbox, these pids mean other processes than they do outside.
"""

import os
import signal
import sys
import time
from pathlib import Path

from fake_pi import hang, raw, read, say, serve, settle

READY = (
    b'{"type":"agent_start"}\n'
    b'{"type":"message_update","assistantMessageEvent":{"type":"text_delta","delta":"ready"}}\n'
)


def log(name, pid=None):
    with open(name, "a") as file:
        file.write(f"{pid or os.getpid()}\n")


def on_sigterm(react):
    signal.signal(signal.SIGTERM, lambda *_: (log("terminated"), react()))


def die():
    os._exit(143)


def ignore():
    pass


def fork():
    pid = os.fork()
    if pid == 0:
        signal.alarm(150)  # A failing test must not leave the process behind.
        log("born")
    return pid


def start(set_up, live=hang, keep_pipes=False):
    """Fork a descendant that runs `set_up` and then `live`. Return its pid once it is set up."""
    reader, writer = os.pipe()
    pid = fork()
    if pid == 0:
        if not keep_pipes:
            os.closerange(0, 3)
        set_up()
        os.close(writer)
        live()
    os.close(writer)
    os.read(reader, 1)
    return pid


def detach():
    os.setsid()
    on_sigterm(ignore)


def become_a_daemon():
    os.setsid()
    if fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.execve("/bin/sleep", ["sleep", "150"], {})


def keep_forking():
    signal.pause()  # Wait for SIGTERM, so that forks come both before and after SIGKILL.
    for _ in range(100):
        if fork() == 0:
            os.setsid()
            break
        time.sleep(0.005)
    hang()


def act_as_agent(ending, stubborn=False, stop=False):
    read()
    raw(READY)
    if ending == "completion":
        say("ready")
        settle()
    if stop:
        os.kill(os.getpid(), signal.SIGSTOP)
    serve(abort=not stubborn, eof=not stubborn)


def main(kind, ending):
    signal.alarm(150)
    folder = Path.cwd()
    os.chdir(os.environ["LOGS"])
    log("born")
    log("keeper", os.getppid())
    Path("folder").write_text(str(folder))
    Path("started-by").write_text(Path(f"/proc/{os.getppid()}/comm").read_text().strip())
    log(os.path.join(os.environ["TMPDIR"], "litter"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # A note to a dead parent would fail.
    on_sigterm(die)
    match kind:
        case "ignores-sigterm":
            on_sigterm(ignore)
        case "hung-shutdown":
            on_sigterm(hang)
        case "forking-wrapper":  # It dies of SIGTERM and passes nothing on.
            agent = fork()
            if agent:
                os.waitpid(agent, 0)
                return
            on_sigterm(hang)
        case "hung-descendant":
            start(lambda: (os.setpgid(0, 0), on_sigterm(hang)))
        case "setsid":
            start(detach)
        case "cleared-daemon":
            os.waitpid(start(become_a_daemon), 0)
        case "stopped":
            descendant = start(detach)
            os.kill(descendant, signal.SIGSTOP)
            os.waitpid(descendant, os.WUNTRACED)
        case "keeps-forking":
            start(detach, keep_forking)
        case "holds-stdout":
            start(detach, keep_pipes=True)
    stubborn = kind in {"ignores-sigterm", "hung-shutdown", "forking-wrapper"}
    act_as_agent(ending, stubborn, stop=kind == "stopped")


main(*sys.argv[1:3])
