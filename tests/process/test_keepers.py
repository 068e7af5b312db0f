"""Tests beyond the kill matrix: hostile trees, odd systems, and trouble with the keepers."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest
import trio
import trio.testing

from nursery_agents import Task, events, open_supervisor
from nursery_agents.cli import doctor
from nursery_agents.process import keeper_servers
from nursery_agents.process.keepers.adopted import AdoptedTree
from nursery_agents.process.keepers.system import watch_exit
from nursery_agents.process.keepers.tree import ABANDONED_GRACE
from nursery_agents.runners import Graces, SubprocessRunner
from tests.support import ANSWER, alive, fake, run_one, until, until_state

pytestmark = pytest.mark.usefixtures("orphanage")

FORK = """
accept()
ready, report = os.pipe()
if os.fork() == 0:
    {setup}
    signal.alarm(150)
    os.write(report, str(os.getpid()).encode())
    hang()
delta(os.read(ready, 20).decode())
{then}
"""
FINISH = "say('ok'); settle(); serve()"
# `ignore_sigterm()` will not do: its note would meet a closed pipe, which would end the process.
IGNORE_SIGTERM = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"
DAEMON = "os.setsid(); os.fork() and os._exit(0)"
QUICK = Graces(abort=0.1, exit=0.1, terminate=0.2)


@pytest.fixture(params=["adopt", "trace"])
def mode(request):
    if request.param == "trace":
        request.getfixturevalue("keepers_of_macos")


@pytest.fixture
def patch_keepers(monkeypatch):
    def patch(code):
        imports = "import os; from keepers import adopted, keeper, system"
        bootstrap = keeper_servers._BOOTSTRAP.replace("; main()", f"; {imports}\n{code}\nmain()")
        monkeypatch.setattr(keeper_servers, "_BOOTSTRAP", bootstrap)

    return patch


async def with_descendant(supervisor):
    child = supervisor.spawn("task")
    return child, int((await until(child, events.TextDelta)).text)


def keeper_of(child):
    return psutil.Process(child.pid).parent()


@pytest.mark.usefixtures("mode")
async def test_a_daemon_ends_with_its_own_child_and_not_with_a_sibling():
    runner = fake(FORK.format(setup=DAEMON, then="os.wait(); emit('orphaned'); serve()"))
    async with open_supervisor(runner=runner) as supervisor:
        async with supervisor.spawn("task") as sibling:
            await until(sibling, events.Activity, lambda event: event.name == "orphaned")
            async with supervisor.spawn("task") as child:
                await until(child, events.Activity, lambda event: event.name == "orphaned")
            assert (alive(int(child.preview)), alive(int(sibling.preview))) == (False, True)
    assert not alive(int(sibling.preview))


@pytest.mark.usefixtures("mode")
async def test_a_daemon_that_starts_during_the_ladder_ends():
    source = FORK.replace("accept()", "accept(); read()").format(setup=DAEMON, then="os.wait()")
    async with open_supervisor(runner=fake(source)) as supervisor:
        async with supervisor.spawn("task") as child:
            await until_state(child, "running")
    assert not alive(int(child.result.output))


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize(
    ("setup", "then"),
    [("os.setpgid(0, 0)", "os._exit(1)"), ("os.setsid()", FINISH)],
    ids=["in-a-dead-leaders-session", "seen-before-its-parent-died"],
)
async def test_a_descendant_is_found_without_the_childs_tmpdir(setup, then, temp_root):
    task = Task("task", env={"TMPDIR": str(temp_root)})
    async with open_supervisor(runner=fake(FORK.format(setup=setup, then=then))) as supervisor:
        child = supervisor.spawn(task)
        descendant = int((await until(child, events.TextDelta)).text)
    assert (child.result.leftovers, alive(descendant)) == (1, False)


async def test_a_process_that_keeps_changing_its_pid_is_caught():
    keep_forking = "[os.fork() and os._exit(0) for _ in range(50_000)]"
    setup = f"{IGNORE_SIGTERM}; os.write(report, b'0'); {keep_forking}"
    result = await run_one(fake(FORK.format(setup=setup, then=FINISH), graces=QUICK))
    assert (result.leftovers > 0, result.survivors, psutil.Process().children()) == (True, (), [])


async def test_a_process_whose_first_thread_has_exited_is_no_zombie():
    source = """
    import ctypes, threading
    libc = ctypes.CDLL(None)
    libc.pthread_self.restype = ctypes.c_void_p
    def outlive(first):
        libc.pthread_join(ctypes.c_void_p(first), None); emit('x'); hang()
    if os.fork() == 0:
        threading.Thread(target=outlive, args=[libc.pthread_self()]).start()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        libc.pthread_exit(None)
    accept(); serve()
    """
    async with open_supervisor(runner=fake(source)) as supervisor:
        async with supervisor.spawn("task") as child:
            await until(child, events.Activity, lambda event: event.name == "x")
    assert (child.result.leftovers, psutil.Process().children()) == (1, [])


@pytest.mark.usefixtures("mode")
async def test_what_a_process_starts_in_order_to_shut_down_gets_no_sigterm(tmp_path):
    # The descendant dies while the helper runs, which makes the keeper look again.
    source = FORK.format(
        setup="os.setsid(); os.fork() and os._exit(0); ignore_sigterm()",
        then="""
def shut_down(*_):
    os.system(f"kill -KILL {descendant}; sleep 0.5; touch saved"); os._exit(0)
signal.signal(signal.SIGTERM, shut_down); os.wait(); say('ok'); settle(); hang()""",
    ).replace("delta(os.read(ready, 20).decode())", "descendant = int(os.read(ready, 20))")
    await run_one(fake(source, graces=Graces(exit=0, terminate=1000)))
    assert (tmp_path / "saved").exists()


def test_a_process_that_has_taken_a_members_pid_gets_no_signal():
    tree = AdoptedTree()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        real = tree.identify(stranger.pid)
        tree.signal(real._replace(birth=real.birth - 1), signal.SIGKILL)
        tree.signal(real, signal.SIGTERM)
    assert stranger.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    "feature",
    [
        "system._PIDFD_OPEN = system._PIDFD_SEND_SIGNAL = 9999",
        "adopted._read_children = None; os.path.exists = lambda path: False",
        "system._PR_SET_CHILD_SUBREAPER = 9999",
    ],
    ids=["pidfds", "proc-children", "subreapers"],
)
async def test_a_daemon_ends_on_a_kernel_that_lacks(feature, patch_keepers):
    patch_keepers(feature)
    runner = fake(FORK.format(setup=f"{DAEMON}; {IGNORE_SIGTERM}", then=FINISH), graces=QUICK)
    async with open_supervisor(runner=runner) as supervisor:
        child, descendant = await with_descendant(supervisor)
    assert (child.result.leftovers, child.result.survivors, alive(descendant)) == (1, (), False)


def test_doctor_says_what_a_system_without_subreapers_and_pidfds_guarantees(patch_keepers):
    patch_keepers("system._PIDFD_OPEN = system._PR_SET_CHILD_SUBREAPER = 9999")
    finding = doctor._examine_keepers()
    assert "clears its environment escapes" in finding.text
    assert "once its forks have exited" in finding.text


async def test_a_process_that_outlasts_sigkill_is_in_the_result(patch_keepers, temp_root):
    patch_keepers("system.send_signal = lambda *_: None")
    runner = fake(FORK.format(setup="pass", then=FINISH), graces=Graces(terminate=0, kill=0.2))
    async with open_supervisor(runner=runner) as supervisor:
        child, descendant = await with_descendant(supervisor)
        diagnostic = await until(child, events.Diagnostic)
    assert (child.state, child.result.survivors) == ("completed", (descendant,))
    assert str(descendant) in diagnostic.text
    assert list(temp_root.glob("nursery-agents-*")) == []
    keeper = psutil.Process(descendant).parent()
    assert keeper.name() == "nursery-keeper"
    os.kill(descendant, signal.SIGKILL)
    assert await trio.to_thread.run_sync(keeper.wait) == 0


@pytest.mark.usefixtures("mode")
async def test_a_killed_keeper_takes_only_its_own_child_with_it():
    runner = fake(FORK.format(setup=f"{DAEMON}; {IGNORE_SIGTERM}", then="serve()"), graces=QUICK)
    async with open_supervisor(runner=runner) as supervisor:
        sibling, siblings_descendant = await with_descendant(supervisor)
        for _ in range(2):
            child, descendant = await with_descendant(supervisor)
            keeper_of(child).kill()
            result = await child.wait()
            assert (result.state, result.stop_reason) == ("failed", "keeper_lost")
            assert (result.leftovers, alive(descendant), alive(child.pid)) == (1, False, False)
            assert "signal 9" in result.error
        assert (sibling.state, alive(siblings_descendant)) == ("running", True)
        sibling.cancel()


async def test_a_keeper_that_raises_is_survived(patch_keepers):
    patch_keepers("keeper.Keeper._begin_ending = None")
    async with open_supervisor(runner=fake(FORK.format(setup=DAEMON, then=FINISH))) as supervisor:
        child, descendant = await with_descendant(supervisor)
    assert (child.state, child.result.leftovers, alive(descendant)) == ("completed", 1, False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGSTOP])
async def test_a_keeper_survives_a_signal(number):
    source = f"accept(); os.kill(os.getppid(), {number}); {FINISH}"
    result = await run_one(fake(source))
    assert (result.state, result.exit_code) == ("completed", 0)


def give_up_on_the_current_server_at_once(monkeypatch):
    """Shorten the wait for a keeper server's answer, but only until a new server starts."""
    patience = keeper_servers.PATIENCE
    start = keeper_servers._ServerProcess.start

    async def start_with_full_patience(state):
        monkeypatch.setattr(keeper_servers, "PATIENCE", patience)
        return await start(state)

    monkeypatch.setattr(keeper_servers, "PATIENCE", 0.1)
    monkeypatch.setattr(keeper_servers._ServerProcess, "start", start_with_full_patience)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_keeper_server_is_replaced_and_its_children_go_on(number, monkeypatch, clock):
    runner = fake(FORK.format(setup=DAEMON, then="serve()"))
    async with open_supervisor(runner=runner) as supervisor:
        first, descendant = await with_descendant(supervisor)
        keeper_of(first).parent().send_signal(number)
        give_up_on_the_current_server_at_once(monkeypatch)
        second, _ = await with_descendant(supervisor)
        assert (first.state, alive(descendant)) == ("running", True)
        with open(watch_exit(keeper_of(first).pid)) as keepers_exit:  # noqa: ASYNC230
            supervisor.shutdown()
            await trio.lowlevel.wait_readable(keepers_exit)
        await second.wait()
        # A stopped server keeps the first child's socket open, so the supervisor has to give up.
        await trio.testing.wait_all_tasks_blocked()
        clock.jump(ABANDONED_GRACE + Graces().kill + keeper_servers.PATIENCE)
    assert [child.result.leftovers for child in (first, second)] == [1, 1]


async def test_a_tree_that_no_keeper_could_end_is_reported(patch_keepers, temp_root):
    runner = fake("accept(); hang()", graces=QUICK)
    async with open_supervisor(runner=runner) as supervisor:
        child = supervisor.spawn("task")
        await until_state(child, "running")
        patch_keepers("raise SystemExit")
        for process in reversed(psutil.Process(child.pid).parents()[:2]):
            process.kill()
        diagnostic = await until(child, events.Diagnostic)
    assert (child.result.stop_reason, "may be left" in diagnostic.text) == ("keeper_lost", True)
    keeper_servers.folders.sweep(str(temp_root))


async def test_a_keeper_server_that_cannot_start_is_a_spawn_error_that_says_why(patch_keepers):
    patch_keepers("import no_such_module")
    result = await run_one(fake(ANSWER))
    assert (result.stop_reason, "no_such_module" in result.error) == ("spawn_error", True)


@pytest.mark.usefixtures("mode")
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Exec format error: '{}'"),
        (["a\0b"], "embedded null byte"),
        (["x" * 2**20], "too long"),
    ],
)
async def test_a_refused_spawn_says_why(arguments, words, tmp_path):
    program = tmp_path / "pi"
    program.touch(0o755)
    result = await run_one(SubprocessRunner([str(program)], args=arguments))
    assert result.stop_reason == "spawn_error"
    assert words.format(program) in result.error
    assert result.leftovers == 0


async def test_a_nameless_variable_in_the_environment_does_not_stop_a_spawn(monkeypatch):
    monkeypatch.setattr(os, "environ", {**os.environ, "": "value"})
    (await run_one(fake(ANSWER))).check()


async def test_a_missing_temporary_folder_is_a_spawn_error():
    result = await run_one(fake(ANSWER, env={"TMPDIR": "nowhere"}))
    assert (result.stop_reason, "nowhere" in result.error) == ("spawn_error", True)


@pytest.mark.parametrize("spare", range(0, 18, 2))
async def test_running_out_of_descriptors_at_any_point_leaks_nothing(spare):
    runner = fake(ANSWER)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    await run_one(runner)  # A first run does the imports, which need descriptors too.
    before = set(os.listdir("/proc/self/fd"))
    free = [fd for fd in range(500) if str(fd) not in before]
    resource.setrlimit(resource.RLIMIT_NOFILE, (free[spare], limits[1]))
    try:
        result = await run_one(runner)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert result.state == "completed" or "Too many open files" in result.error
    assert (set(os.listdir("/proc/self/fd")), psutil.Process().children()) == (before, [])


async def test_a_frozen_application_is_not_started_as_its_own_keeper_server(monkeypatch):
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    assert "sys.executable" in (await run_one(fake(ANSWER))).error
