"""The kill matrix: every kind of child under every ending, as real processes.

The test process adopts all orphans, so nothing can escape unseen, not even by dying late.
`make test` runs a sample that has each kind and each ending. The other rows are `extended`.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents.testing import Reply, open_scripted_model
from tests.support import HANG, alive, bash, write_program

pytestmark = pytest.mark.usefixtures("orphanage")

HERE = Path(__file__).parent
# The fewest processes that each kind of child has, and its leftovers after a completion.
# None stands for any number above zero.
KINDS = {
    "plain": (1, 0),
    "ignores-sigterm": (1, 0),
    "hung-shutdown": (1, 0),
    "forking-wrapper": (2, 1),
    "hung-descendant": (2, 1),
    "setsid": (2, 1),
    "cleared-daemon": (3, 1),
    "stopped": (2, 1),
    "keeps-forking": (2, None),
    "holds-stdout": (2, 1),
}
# The processes that get a signal, the signal, and the stop reason if the parent lives to give one.
ENDINGS = {
    "completion": ((), None, "finished"),
    "cancel": ((), None, "cancelled"),
    "timeout": ((), None, "idle_timeout"),
    "sigint": (["parent"], signal.SIGINT, "cancelled"),
    "sigterm": (["parent"], signal.SIGTERM, None),
    "sighup": (["parent"], signal.SIGHUP, None),
    "sigkill": (["parent"], signal.SIGKILL, None),
    "sigkill-group": (["group"], signal.SIGKILL, None),
    "mid-ladder": ((), signal.SIGKILL, None),
    "keeper": (["keeper"], signal.SIGKILL, "keeper_lost"),
    "pi": (["leader"], signal.SIGKILL, "nonzero_exit"),
    "keeper-and-parent": (["keeper", "parent"], signal.SIGKILL, None),
    "keeper-and-server": (["server", "keeper"], signal.SIGKILL, "keeper_lost"),
}
# In a shared host, "keeper" means the keeper of the child's commands.
HOST_ENDINGS = {
    **ENDINGS,
    "pi": (["leader"], signal.SIGKILL, "host_lost"),
    "hosts-keeper": (["hosts-keeper"], signal.SIGKILL, "host_lost"),
}
QUICK = {"abort": 0.1, "exit": 0.1, "terminate": 0.2}
# The kind of child with which the sample runs each ending. Every kind is here.
SAMPLE_ON_LINUX = {
    "completion": "holds-stdout",
    "cancel": "keeps-forking",
    "timeout": "stopped",
    "sigint": "hung-shutdown",
    "sigterm": "hung-descendant",
    "sighup": "plain",
    "sigkill": "cleared-daemon",
    "sigkill-group": "forking-wrapper",
    "mid-ladder": "ignores-sigterm",
    "keeper": "cleared-daemon",
    "pi": "setsid",
    "keeper-and-parent": "forking-wrapper",
    "keeper-and-server": "setsid",
}
assert set(SAMPLE_ON_LINUX.values()) == set(KINDS)
SAMPLE_ON_OTHER_SYSTEMS = [
    ("setsid", "completion"),
    ("cleared-daemon", "cancel"),
    ("keeps-forking", "sigkill"),
    ("stopped", "keeper"),
    ("forking-wrapper", "pi"),
]


def extended_except(sample, rows):
    """Return the rows as parameters, and mark each row that is not in the sample as extended."""
    rows = list(rows)
    assert set(sample) <= set(rows)
    return [
        row if row in sample else pytest.param(*row, marks=pytest.mark.extended) for row in rows
    ]


def logged(name):
    return [int(pid) for pid in Path(name).read_text().split()] if Path(name).exists() else []


def pending_signals(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1], 16) for line in lines if line.startswith(("SigPnd", "ShdPnd")))


def run_parent(command, ending, *, mode="adopt", graces=QUICK, count=1, env=None, in_host=False):
    """Run parent.py to its ending. Return its results, and the processes that are left."""
    victims, number, stop_reason = (HOST_ENDINGS if in_host else ENDINGS)[ending]
    if ending == "mid-ladder":
        graces = {**graces, "terminate": 1000}  # The keeper must cut this short.
    plan = {"command": command, "ending": ending, "mode": mode, "graces": graces}
    plan |= {"count": count, "env": env, "in_host": in_host}
    argv = [sys.executable, HERE / "parent.py", json.dumps(plan)]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, start_new_session=True) as parent:
        pids = {**json.loads(parent.stdout.readline()), "parent": parent.pid}
        pids["keeper"] = logged("keeper")[0]
        if "hosts-keeper" in victims:
            pids["hosts-keeper"] = psutil.Process(pids["leader"]).ppid()
        if ending == "keeper-and-parent":  # Otherwise the parent could act between the two kills.
            parent.send_signal(signal.SIGSTOP)
        for victim in victims:
            if victim == "group":
                os.killpg(parent.pid, number)
            else:
                assert psutil.Process(pids[victim]) in psutil.Process().children(recursive=True)
                os.kill(pids[victim], number)
        results = []
        if stop_reason is None:
            assert parent.wait() == -number
        else:
            facts = json.loads(parent.stdout.readline())
            assert facts["leaked_descriptors"] == 0
            results = facts["results"]
            assert {result["stop_reason"] for result in results} == {stop_reason}
        if stop_reason is None or "server" in victims:  # These processes exit last.
            for pid in (pids["server"], pids["keeper"], *pids["keepers"]):
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)
        left = {process.pid for process in psutil.Process().children(recursive=True)}
        assert (alive(pids["bystander"]), pending_signals(pids["bystander"])) == (True, 0)
    return results, left - {parent.pid, pids["bystander"]}


def stand_in(kind, ending):
    return [sys.executable, "-S", str(HERE / "stand_in.py"), kind, ending]


@pytest.mark.parametrize(
    ("kind", "ending"),
    extended_except(
        [(SAMPLE_ON_LINUX[ending], ending) for ending in ENDINGS], product(KINDS, ENDINGS)
    ),
)
def test_on_linux(kind, ending, temp_root):
    results, left = run_parent(stand_in(kind, ending), ending)
    if ending == "keeper-and-server":  # Then there is no subreaper of ours left.
        check_what_a_trace_leaves(kind, left)
    else:
        assert left == set()
    check_signals_files_and_results(kind, ending, results, temp_root)


@pytest.mark.parametrize(
    ("kind", "ending"),
    extended_except(
        SAMPLE_ON_OTHER_SYSTEMS,
        product(KINDS, [name for name in ENDINGS if "-and-" not in name]),
    ),
)
def test_as_on_other_systems(kind, ending, temp_root):
    results, left = run_parent(stand_in(kind, ending), ending, mode="trace")
    check_what_a_trace_leaves(kind, left)
    check_signals_files_and_results(
        kind, ending, [] if kind == "cleared-daemon" else results, temp_root
    )


def check_what_a_trace_leaves(kind, left):
    """Check that nothing is alive but a daemon with a cleared environment, which is a known hole.

    Any zombies are orphans that init would have reaped.
    """
    assert list(filter(alive, left)) == (logged("born")[-1:] if kind == "cleared-daemon" else [])


def check_signals_files_and_results(kind, ending, results, temp_root):
    fewest, leftovers = KINDS[kind]
    assert len(logged("born")) >= fewest
    assert set(Counter(logged("terminated")).values()) <= {1}
    assert list(temp_root.glob("nursery-agents-*")) == []
    for result in results:
        assert result["survivors"] == []
        if ending == "completion":
            assert result["leftovers"] == leftovers or (leftovers is None and result["leftovers"])


HUNG_SHUTDOWN = """export default function (pi) {
  pi.on("session_shutdown", () => new Promise(() => setInterval(() => {}, 1000)));
}"""
IGNORES_SIGTERM = (
    "sh -c 'trap \"\" TERM; echo $$ >> born; echo; exec ./sleep 150 >/dev/null' 2>/dev/null"
)
# Each command returns once the process that it leaves behind ignores SIGTERM.
DETACHING_COMMANDS = {
    "setsid": f"read < <(setsid {IGNORES_SIGTERM})",
    "cleared-daemon": f"(env -i setsid {IGNORES_SIGTERM} &) | read",
    "forking-wrapper": f"read < <(setsid {IGNORES_SIGTERM})",
}


async def run_with_pi(pi, kind, ending, **options):
    last = {"completion": "ready", "timeout": Reply("ready", end="hang")}.get(ending)
    first = f"echo $PPID >> keeper; {DETACHING_COMMANDS[kind]}"
    # A Pi whose shutdown hangs may see its command die, and ask again before SIGKILL comes.
    script = {"task": [bash(first), last or bash("echo ready; sleep 150"), HANG]}
    shutil.copy("/bin/sleep", ".")  # macOS shows the environment of a program that is not Apple's.
    run_pi = 'exec "$@"'
    if kind == "forking-wrapper":
        Path("hung.js").write_text(HUNG_SHUTDOWN)
        run_pi = '"$@" --extension hung.js; exit $?'
    wrapper = write_program(Path("pi").absolute(), f"echo $PPID >> keeper; {run_pi}")
    async with open_scripted_model(script) as model:
        command = pi.command if options.get("in_host") else [str(wrapper), *pi.command]
        env = dict(model.env)
        results, left = await trio.to_thread.run_sync(
            lambda: run_parent(command, ending, env=env, **options)
        )
        # Zombies after a trace are orphans that init would have reaped.
        assert list(filter(alive, left) if options.get("mode") == "trace" else left) == []
        assert len(logged("born")) == options.get("count", 1)
        assert list(Path(env["TMPDIR"]).glob("nursery-agents-*")) == []
    return results


@pytest.mark.parametrize(
    ("kind", "ending"),
    extended_except(
        [("setsid", "completion"), ("forking-wrapper", "sigkill")],
        product(DETACHING_COMMANDS, [name for name in ENDINGS if name != "keeper-and-server"]),
    ),
)
async def test_with_real_pi(pi, kind, ending):
    for result in await run_with_pi(pi, kind, ending):
        assert (result["leftovers"] >= 1, result["survivors"]) == (True, [])


@pytest.mark.parametrize(
    ("kind", "ending", "mode"),
    extended_except(
        [
            ("setsid", "hosts-keeper", "adopt"),
            ("cleared-daemon", "sigkill", "adopt"),
            ("setsid", "keeper", "trace"),
        ],
        [
            *product(
                ["setsid", "cleared-daemon"],
                [name for name in HOST_ENDINGS if name != "keeper-and-server"],
                ["adopt"],
            ),
            *product(["setsid"], ["completion", "sigkill", "keeper"], ["trace"]),
        ],
    ),
)
async def test_in_a_shared_host(pi, kind, ending, mode):
    for result in await run_with_pi(pi, kind, ending, mode=mode, in_host=True):
        assert (result["leftovers"] >= 1, result["survivors"]) == (True, [])


@pytest.mark.extended
@pytest.mark.parametrize("in_host", [False, True])
async def test_eight_real_agents_end_with_a_killed_parent(pi, in_host):
    assert await run_with_pi(pi, "setsid", "sigkill", count=8, graces={}, in_host=in_host) == []
