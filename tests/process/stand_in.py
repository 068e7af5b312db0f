"""The children of the kill matrix: `stand_in.py KIND ENDING`.

Each grows its tree and only then accepts the prompt. In the working folder, `born` gets the pid
of each process, and `terminated` a pid for each SIGTERM that arrives.
"""

import os
import signal
import sys
import time

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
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
    if (pid := os.fork()) == 0:
        signal.alarm(150)  # A failing test must not leave it behind.
        log("born")
    return pid


def start(set_up, live=hang, keep_pipes=False):
    """Return the pid of a new descendant, once it is set up."""
    done, tell = os.pipe()
    if (pid := fork()) == 0:
        if not keep_pipes:
            os.closerange(0, 3)
        set_up()
        os.close(tell)
        live()
    os.close(tell)
    os.read(done, 1)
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
    signal.pause()  # So that the forks straddle SIGKILL.
    for _ in range(100):
        if fork() == 0:
            os.setsid()
            break
        time.sleep(0.005)
    hang()


def be_the_agent(ending, stubborn=False, stop=False):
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
    log("born")
    log("keeper", os.getppid())
    log(os.path.join(os.environ["TMPDIR"], "litter"))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # It must not die of a note to a dead parent.
    on_sigterm(die)
    match kind:
        case "ignores-sigterm":
            on_sigterm(ignore)
        case "hung-shutdown":
            on_sigterm(hang)
        case "forking-wrapper":  # It dies of SIGTERM and passes nothing on.
            if agent := fork():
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
            os.kill(descendant := start(detach), signal.SIGSTOP)
            os.waitpid(descendant, os.WUNTRACED)
        case "keeps-forking":
            start(detach, keep_forking)
        case "holds-stdout":
            start(detach, keep_pipes=True)
    stubborn = kind in {"ignores-sigterm", "hung-shutdown", "forking-wrapper"}
    be_the_agent(ending, stubborn, stop=kind == "stopped")


main(*sys.argv[1:3])
