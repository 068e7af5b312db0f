"""The kill matrix: every kind of child under every ending, as real processes.

The test process adopts all orphans, so nothing can escape unseen, not even by dying late.
`make test` runs a sample that has each kind and each ending, `make test-all` adds a rotation of the
kinds through the endings, and `make test-exhaustive` runs the other rows.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents.process.keepers import folders
from nursery_agents.process.keepers.system import watch_exit
from nursery_agents.process.locks import LockedError, WriterLock
from nursery_agents.testing import Reply, open_scripted_model
from tests.exhaustive import extended_if
from tests.sandbox.support import NEEDS_BUBBLEWRAP
from tests.support import FAKE_PI, HANG, alive, bash, git, write_program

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
SANDBOX_ENDINGS = {
    **ENDINGS,
    "first-process": (["first-process"], signal.SIGKILL, "keeper_lost"),
    "all-killed": (["server", "keeper", "parent"], signal.SIGKILL, None),
}
TRACED_ENDINGS = [name for name in ENDINGS if "-and-" not in name]
PI_ENDINGS = [name for name in ENDINGS if name != "keeper-and-server"]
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


def extended_except(sample, rows, in_turn=None):
    """Return the rows as parameters, and mark each row that is not in the sample as extended.

    With `in_turn`, a row that is not among those rows either is exhaustive.
    """
    rows = list(rows)
    in_turn = rows if in_turn is None else in_turn
    assert {*sample, *in_turn} <= set(rows)
    return [row if row in sample else extended_if(row in in_turn, *row) for row in rows]


def rotation(kinds, endings, *, step):
    """Pair each ending with one in `step` of the kinds, and each kind with a completion.

    Only a completion shows the exact number of leftovers.
    """
    return [
        (kind, ending)
        for (row, kind), (column, ending) in product(enumerate(kinds), enumerate(endings))
        if (row + column) % step == 0 or ending == "completion"
    ]


def logged(name):
    return [int(pid) for pid in Path(name).read_text().split()] if Path(name).exists() else []


def pending_signals(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1], 16) for line in lines if line.startswith(("SigPnd", "ShdPnd")))


def make_repository():
    git("init", "--quiet", "repository")
    who = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    git("-C", "repository", *who, "commit", "--quiet", "--allow-empty", "--message=Start")
    return os.path.abspath("repository")


def own_process(pid):
    process = psutil.Process(pid)
    assert process in psutil.Process().children(recursive=True)
    return process


@contextmanager
def open_parent(command, ending, *, sandbox=None, env=None, worktree=False, **plan):
    """Start parent.py, and yield the process and the pids once its children are ready.

    `sandbox` is "whole", or "partial" for what a task with a worktree gets by default.
    """
    plan = {"mode": "adopt", "graces": QUICK, "count": 1, "in_host": False, **plan}
    if ending == "mid-ladder":
        plan["graces"] = {**plan["graces"], "terminate": 1000}  # The keeper must cut this short.
    plan |= {"command": command, "ending": ending, "sandbox": sandbox}
    plan["env"] = {**(env or {}), "LOGS": os.getcwd()}
    plan["repository"] = make_repository() if worktree or sandbox == "partial" else None
    argv = [sys.executable, HERE / "parent.py", json.dumps(plan)]
    pipe = subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, start_new_session=True) as parent:
        yield parent, {**json.loads(parent.stdout.readline()), "parent": parent.pid}


def find_keeper(keepers, sandbox):
    """Return the pids of the child's keeper and of its sandbox's first process, if it has one."""
    if sandbox is None:
        return {"keeper": logged("keeper")[0]}
    # No pid that was logged inside a sandbox is used, since a whole sandbox has its own pids.
    below = psutil.Process().children(recursive=True)
    firsts = [each for each in below if name_of(each) == "nursery-sandbox"]
    # Our git commands in a worktree have a sandbox too, which is empty while the agent works.
    first = max(firsts, key=lambda each: len(each.children()))
    assert first.ppid() in keepers
    return {"keeper": first.ppid(), "first-process": first.pid}


def name_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.name()
    return None


def wait_for(pids):
    """Wait for each process in turn, unless another process has reaped it."""
    for pid in pids:
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)


def run_parent(command, ending, *, sandbox=None, in_host=False, **options):
    """Run parent.py to its ending. Return its results, and the processes that are left."""
    victims, number, stop_reason = (SANDBOX_ENDINGS | (HOST_ENDINGS if in_host else {}))[ending]
    with open_parent(command, ending, sandbox=sandbox, in_host=in_host, **options) as opened:
        parent, pids = opened
        if victims:
            pids |= find_keeper(pids["keepers"], sandbox)
        if "hosts-keeper" in victims:
            pids["hosts-keeper"] = psutil.Process(pids["leader"]).ppid()
        if "parent" in victims[1:]:  # Otherwise the parent could act between the kills.
            parent.send_signal(signal.SIGSTOP)
        for victim in victims:
            if victim == "group":
                os.killpg(parent.pid, number)
            else:
                own_process(pids[victim]).send_signal(number)
        results = []
        if stop_reason is None:
            assert parent.wait() == -number
        else:
            facts = json.loads(parent.stdout.readline())
            assert facts["leaked_descriptors"] == 0
            results = facts["results"]
            assert {result["stop_reason"] for result in results} == {stop_reason}
        if stop_reason is None or "server" in victims:  # These processes exit last.
            wait_for([pids["server"], *pids["keepers"]])
        if ending == "all-killed" and sandbox:
            wait_for([pids["first-process"]])
        left = {process.pid for process in psutil.Process().children(recursive=True)}
        assert (alive(pids["bystander"]), pending_signals(pids["bystander"])) == (True, 0)
    return results, left - {parent.pid, pids["bystander"]}


def stand_in(kind, ending):
    for file in (HERE / "stand_in.py", FAKE_PI):  # A sandbox may hide the tests' folder.
        shutil.copy(file, ".")
    return [sys.executable, "-S", os.path.abspath("stand_in.py"), kind, ending]


@pytest.mark.parametrize(
    ("kind", "ending"),
    extended_except(
        [(SAMPLE_ON_LINUX[ending], ending) for ending in ENDINGS],
        product(KINDS, ENDINGS),
        rotation(KINDS, ENDINGS, step=5),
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
        product(KINDS, TRACED_ENDINGS),
        rotation(KINDS, TRACED_ENDINGS, step=5),
    ),
)
def test_as_on_other_systems(kind, ending, temp_root):
    results, left = run_parent(stand_in(kind, ending), ending, mode="trace")
    check_what_a_trace_leaves(kind, left)
    check_signals_files_and_results(
        kind, ending, [] if kind == "cleared-daemon" else results, temp_root
    )


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize(
    ("sandbox", "kind", "ending"),
    extended_except(
        [
            ("whole", "cleared-daemon", "completion"),
            ("whole", "cleared-daemon", "keeper-and-server"),
            ("partial", "setsid", "keeper"),
        ],
        [
            *(("whole", kind, ending) for ending, kind in SAMPLE_ON_LINUX.items()),
            *product(["whole"], ["plain", "cleared-daemon", "keeps-forking"], ["completion"]),
            *product(["whole"], ["forking-wrapper", "hung-shutdown"], ["cancel"]),
            ("whole", "keeps-forking", "keeper"),
            ("whole", "cleared-daemon", "keeper-and-server"),
            ("whole", "setsid", "first-process"),
            *product(["partial"], ["setsid"], ["completion", "keeper", "pi", "keeper-and-server"]),
            *product(["partial"], ["cleared-daemon"], ["sigkill", "first-process"]),
            ("partial", "keeps-forking", "cancel"),
            ("partial", "hung-shutdown", "mid-ladder"),
            ("partial", "forking-wrapper", "keeper-and-parent"),
        ],
    ),
)
def test_in_a_sandbox(sandbox, kind, ending, temp_root):
    results, left = run_parent(stand_in(kind, ending), ending, sandbox=sandbox)
    assert Path("started-by").read_text() == "nursery-sandbox"
    # With no keeper server, zombies are orphans that init would have reaped.
    assert set(filter(alive, left) if ending == "keeper-and-server" else left) == set()
    check_signals_files_and_results(kind, ending, results, temp_root)
    if (kind, ending) in {("cleared-daemon", "keeper"), ("setsid", "keeper")}:
        assert [result["leftovers"] for result in results] == [1]
    if ending == "pi":
        assert [result["exit_code"] for result in results] == [-signal.SIGKILL]


@NEEDS_BUBBLEWRAP
@pytest.mark.parametrize(
    "kind",
    [
        "cleared-daemon",
        *(pytest.param(kind, marks=pytest.mark.extended) for kind in ("hung-shutdown", "stopped")),
    ],
)
def test_killing_program_server_and_keeper_leaves_nothing_of_a_sandbox(kind, temp_root):
    _, left = run_parent(stand_in(kind, "all-killed"), "all-killed", sandbox="whole")
    assert (left, len(logged("born")) >= KINDS[kind][0]) == (set(), True)
    folders.sweep(str(temp_root))


@pytest.mark.parametrize(
    "sandbox", [None, pytest.param("partial", marks=[NEEDS_BUBBLEWRAP, pytest.mark.extended])]
)
def test_killing_program_server_and_keeper_leaves_a_daemon_outside_a_whole_sandbox(
    sandbox, temp_root
):
    _, left = run_parent(stand_in("cleared-daemon", "all-killed"), "all-killed", sandbox=sandbox)
    assert logged("born")[-1] in filter(alive, left)
    folders.sweep(str(temp_root))


@NEEDS_BUBBLEWRAP
def test_a_sandbox_that_outlives_all_keepers_keeps_its_worktree_and_folder_locked(temp_root):
    command = stand_in("setsid", "all-killed")
    with open_parent(command, "all-killed", sandbox="whole", worktree=True) as (parent, pids):
        pids |= find_keeper(pids["keepers"], "whole")
        first = own_process(pids["first-process"])
        worktree = Path(Path("folder").read_text())
        parent.send_signal(signal.SIGSTOP)
        with open(watch_exit(pids["server"])) as servers_exit:
            own_process(pids["server"]).kill()
            select.select([servers_exit], [], [])
        # A stopped first process keeps the sandbox for as long as the test needs. A process stays
        # stopped only while its parent cannot act.
        keeper = own_process(pids["keeper"])
        keeper.suspend()
        first.suspend()
        keeper.kill()
        parent.kill()
        parent.wait()
        wait_for([pids["server"], *pids["keepers"]])
        folders.sweep(str(temp_root))
        assert len(list(temp_root.glob("nursery-agents-*"))) == 1
        with pytest.raises(LockedError):
            WriterLock(worktree, "the test")
        first.kill()
        wait_for([first.pid])
    WriterLock(worktree, "the test").release()
    folders.sweep(str(temp_root))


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
HOST_AXES = (["setsid", "cleared-daemon"], [*PI_ENDINGS, "hosts-keeper"])
TRACED_IN_A_HOST = [*product(["setsid"], ["completion", "sigkill", "keeper"], ["trace"])]


async def run_with_pi(pi, kind, ending, **options):
    last = {"completion": "ready", "timeout": Reply("ready", end="hang")}.get(ending)
    first = f'cd "$LOGS"; echo $PPID >> keeper; {DETACHING_COMMANDS[kind]}'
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
        if ending == "all-killed":
            folders.sweep(env["TMPDIR"])
        assert list(Path(env["TMPDIR"]).glob("nursery-agents-*")) == []
    return results


@pytest.mark.parametrize(
    ("kind", "ending"),
    extended_except(
        [("setsid", "completion"), ("forking-wrapper", "sigkill")],
        product(DETACHING_COMMANDS, PI_ENDINGS),
        rotation(DETACHING_COMMANDS, PI_ENDINGS, step=3),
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
        [*product(*HOST_AXES, ["adopt"]), *TRACED_IN_A_HOST],
        [*((*pair, "adopt") for pair in rotation(*HOST_AXES, step=2)), *TRACED_IN_A_HOST],
    ),
)
async def test_in_a_shared_host(pi, kind, ending, mode):
    for result in await run_with_pi(pi, kind, ending, mode=mode, in_host=True):
        assert (result["leftovers"] >= 1, result["survivors"]) == (True, [])


@NEEDS_BUBBLEWRAP
@pytest.mark.extended
@pytest.mark.parametrize(
    ("sandbox", "kind", "ending"),
    [
        ("whole", "setsid", "completion"),
        ("whole", "cleared-daemon", "keeper"),
        ("whole", "forking-wrapper", "all-killed"),
        ("partial", "setsid", "completion"),
        ("partial", "cleared-daemon", "sigkill"),
        ("partial", "setsid", "first-process"),
    ],
)
async def test_with_real_pi_in_a_sandbox(pi, sandbox, kind, ending):
    """The partial sandbox is that of a shared host's commands."""
    for result in await run_with_pi(pi, kind, ending, sandbox=sandbox, in_host=sandbox != "whole"):
        assert (result["leftovers"] >= 1, result["survivors"]) == (True, [])


@pytest.mark.extended
@pytest.mark.parametrize("in_host", [False, True])
async def test_eight_real_agents_end_with_a_killed_parent(pi, in_host):
    assert await run_with_pi(pi, "setsid", "sigkill", count=8, graces={}, in_host=in_host) == []
