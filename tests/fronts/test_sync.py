"""The promise and the user's code in a blocking program."""

import asyncio
import contextvars
import os
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import trio

from nursery_agents import Task, Worktree, aio, sync
from nursery_agents.testing import Call, HttpError, ScriptedRunner, UnscriptedTaskError, override
from tests.support import HANG, bash, by_prompt, git, obey, relay

USER = contextvars.ContextVar("user", default=None)


def scripted(script=obey, stop_delay=0, **options):
    return sync.open_supervisor(runner=ScriptedRunner(script, stop_delay=stop_delay), **options)


def in_run(supervisor, task):
    supervisor.run(task)


def in_child(supervisor, task):
    with supervisor.spawn(task) as child, child.events() as stream:
        list(stream)


def in_map(supervisor, task):
    with supervisor.map(iter([task])) as results:
        next(results)


def in_exit(supervisor, task):
    supervisor.spawn(task)


PLACES = [in_run, in_child, in_map, in_exit]


@pytest.mark.parametrize("wait", PLACES)
def test_ctrl_c_comes_out_only_after_teardown_however_often_it_comes(wait):
    main = threading.main_thread().ident
    handled = threading.Semaphore(0)
    children = []

    def interrupt(*_):
        handled.release()
        raise KeyboardInterrupt

    def press_ctrl_c():
        # A signal that comes just before a wait begins is noticed only when the next signal comes.
        signal.pthread_kill(main, signal.SIGINT)
        while not handled.acquire(timeout=5):
            signal.pthread_kill(main, signal.SIGINT)

    def press_twice() -> str:
        children.extend(supervisor.children)
        try:
            press_ctrl_c()
            supervisor.run("hang")
        finally:
            press_ctrl_c()
        return "never"

    script = by_prompt({"task": Call("press_twice")})
    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt), scripted(script, stop_delay=0.05) as supervisor:
            wait(supervisor, Task("task", tools=[press_twice]))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert [child.state for child in children] == ["cancelled"]


def test_a_signal_handler_may_shut_the_supervisor_down_and_wait():
    is_handled = threading.Event()

    def shut_down(*_):
        is_handled.set()
        supervisor.shutdown("SIGTERM")
        child.wait()

    def script(request):
        while not is_handled.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            is_handled.wait(5)
        return HANG

    previous = signal.signal(signal.SIGUSR1, shut_down)
    try:
        with scripted(by_prompt({"signal": script})) as supervisor:
            child = supervisor.spawn("hang")
            assert supervisor.run("signal").cancelled_by == "SIGTERM"
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("wait", PLACES)
def test_an_error_of_the_library_unwinds_the_body_and_comes_out(wait, tmp_path):
    went_on = []
    with pytest.raises(UnscriptedTaskError):  # noqa: PT012
        with scripted({"hang": HANG}, store=tmp_path / "s.db") as supervisor:
            wait(supervisor, "unknown")
            went_on.append(wait)
    assert went_on == ([in_exit] if wait is in_exit else [])


def test_an_error_of_the_scripted_model_ends_the_supervisor_inside(pi):
    with pytest.raises(UnscriptedTaskError):  # noqa: PT012
        with sync.open_scripted_model({}) as model:
            with sync.open_supervisor(runner=model.runner(pi.command)) as supervisor:
                child = supervisor.spawn("unknown")
    assert child.state == "cancelled"


@pytest.mark.parametrize("is_lazy", [False, True])
def test_children_work_while_the_caller_does(is_lazy):
    started = threading.Semaphore(0)

    def script(request):
        started.release()
        return request.prompt

    with scripted(script) as supervisor:
        with supervisor.map(iter("abc") if is_lazy else list("abc"), limit=2) as results:
            assert [started.acquire(), started.acquire()] == [True, True]
            first = next(results)
            started.acquire()
            assert sorted(each.value for each in [first, *results]) == list("abc")


def test_any_thread_may_call_and_its_context_reaches_its_tools():
    def who() -> str:
        return USER.get()

    def ask(user):
        USER.set(user)
        return supervisor.run(Task("task", tools=[who])).value

    users = [f"user {number}" for number in range(20)]
    with scripted(relay(Call("who"))) as supervisor, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, users)) == users


def test_threads_share_the_results_of_a_lazy_map_that_another_thread_has_entered():
    prompts = [str(number) for number in range(60)]
    with scripted() as supervisor, supervisor.map(iter(prompts), limit=3) as results:
        with ThreadPoolExecutor(3) as pool:
            shares = list(pool.map(list, [results] * 3))
    assert sorted(result.value for share in shares for result in share) == sorted(prompts)


def test_it_works_inside_a_running_loop():
    async def cell():
        with scripted() as supervisor:
            return supervisor.run("answer").value

    assert asyncio.run(cell()) == "answer"


@pytest.mark.parametrize("way", ["run", "map", "conversation"])
def test_a_tool_starts_subagents_under_its_childs_restrictions(way):
    results = []

    def delegate() -> str:
        if way == "run":
            results.append(supervisor.run("below"))
        elif way == "map":
            with supervisor.map(iter(["below"])) as mapped:
                results.extend(mapped)
        else:
            with supervisor.conversation() as chat:
                results.append(chat.send("below").wait())
        return "done"

    script = by_prompt({"task": relay(Call("delegate")), "below": lambda r: " ".join(r.tools)})
    with scripted(script, max_concurrency=1) as supervisor:
        parent = supervisor.run(Task("task", tools=["read", delegate]))
    [below] = results
    assert (below.parent, "read" in below.value, "bash" in below.value) == (parent.id, True, False)


def test_a_tools_blocking_call_is_cancelled_with_its_child():
    is_waiting = threading.Event()
    endings = []

    def wait_for_other() -> str:
        is_waiting.set()
        try:
            return other.wait().output
        except BaseException as error:
            endings.append(type(error))
            raise

    with scripted(by_prompt({"task": Call("wait_for_other")})) as supervisor:
        with supervisor.spawn("hang") as other:
            with supervisor.spawn(Task("task", tools=[wait_for_other])):
                is_waiting.wait()
            assert (endings, other.result) == ([trio.Cancelled], None)


def test_a_maps_input_is_read_lazily_in_the_callers_thread_and_closed_there():
    read = []
    closed = []

    def rows(database):
        try:
            query = "WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n FROM c"
            for (number,) in database.execute(query):  # Only the connection's thread may do so.
                read.append(number)
                yield supervisor.run(str(number)).value
        finally:
            closed.append(threading.current_thread())

    with closing(sqlite3.connect(":memory:")) as database, scripted() as supervisor:
        with supervisor.map(rows(database), limit=3, ordered=True) as results:
            assert [next(results).value for _ in range(2)] == ["1", "2"]
            supervisor.run("meanwhile")
        assert (read, closed) == ([1, 2, 3, 4, 5], [threading.current_thread()])


def test_an_input_that_the_program_keeps_has_the_tasks_that_were_not_read():
    tasks = (prompt for prompt in "abcde")
    with scripted() as supervisor, supervisor.map(tasks, limit=2):
        pass
    assert list(tasks) == list("cde")


def test_ctrl_c_in_the_input_does_not_pass_for_its_end():
    def tasks():
        yield "first"
        raise KeyboardInterrupt

    with scripted() as supervisor, supervisor.map(tasks(), limit=1) as results:
        with pytest.raises(KeyboardInterrupt):
            next(results)
        assert next(results).value == "first"
        with pytest.raises(RuntimeError, match="interrupted"):
            next(results)


def test_a_resume_of_a_lazy_input_runs_last_the_tasks_that_stopped_it_before(tmp_path):
    asked = []

    def script(request):
        asked.append(request.prompt)
        return HttpError(400, "bad") if request.prompt.startswith("bad") else "ok"

    prompts = [*(f"bad {number}" for number in range(12)), "good"]
    for _ in range(2):
        asked.clear()
        with scripted(script, store=tmp_path / "s.db") as supervisor:
            with supervisor.map(iter(prompts), limit=1, retry_failed=True) as results:
                list(results)
    assert asked.index("good") < 3


def test_the_store_is_read_with_no_supervisor_open(tmp_path):
    store = sync.Store(tmp_path / "s.db")
    with scripted(store=store) as supervisor:
        child = supervisor.spawn("one")
    assert (child.wait().value, store.result(child.id).value) == ("one", "one")
    with store.log(child.id) as log, store.watch() as changes:
        assert list(log)[-1].state == next(changes)[0].state == "completed"


def test_async_code_is_refused_before_anything_is_spent():
    async def lookup(question: str) -> str:
        return "never"

    async def tasks():
        yield "never"

    with scripted({}) as supervisor:
        for start in (
            lambda: supervisor.spawn(Task("task", tools=[lookup])),
            lambda: supervisor.run(Task("task", verify=lookup)),
            lambda: supervisor.map([Task("task", approve=lookup)]),
            lambda: in_map(supervisor, Task("task", on_dialog=lookup)),
            lambda: supervisor.conversation(tools=[lookup]),
            lambda: supervisor.map(tasks()),
        ):
            with pytest.raises(TypeError, match=r"no event loop.*nursery_agents\.aio"):
                start()


def test_a_hidden_async_function_fails_its_call():
    async def check(work): ...

    with scripted() as supervisor:
        result = supervisor.run(Task("task", verify=lambda work: check(work), verify_tries=1))
    assert "no event loop" in result.error


def test_a_failure_to_start_the_engine_is_raised_and_the_next_start_works(monkeypatch):
    def out_of_descriptors(*_):
        raise OSError("Too many open files")

    with monkeypatch.context() as patch:
        patch.setattr(trio, "run", out_of_descriptors)
        with pytest.raises(OSError, match="Too many"), scripted():
            pass
    with scripted() as supervisor:
        assert supervisor.run("again").value == "again"


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_starts_its_own_engine():
    with scripted():
        pid = os.fork()
        if pid == 0:
            try:
                with scripted() as supervisor:
                    os._exit(int(supervisor.run("7").value))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7


def test_a_subscription_misses_nothing_until_the_thread_has_waited():
    with scripted() as supervisor:
        child = supervisor.spawn("answer")
        with ThreadPoolExecutor() as pool:
            pool.submit(child.wait).result()
        first, second = child.events(), child.events()
        seen = list(first)
        late = [event.type for event in child.events()]
    assert seen == list(second)
    assert [event.text for event in seen if event.type == "text_delta"] == ["answer"]
    assert ("text_delta" in late, "missed" in late) == (False, True)


def test_a_workflow_that_began_under_asyncio_goes_on(tmp_path):
    def check(work): ...

    async def begin():
        runner = ScriptedRunner(obey)
        async with aio.open_supervisor(runner=runner, store=tmp_path / "s.db") as supervisor:
            async with supervisor.group("plan", resume=True) as group:
                await group.run(Task("one", verify=check))

    asyncio.run(begin())
    with scripted(store=tmp_path / "s.db") as supervisor:
        with supervisor.group("plan", resume=True) as group:
            first = group.run(Task("one", verify=check))
            second = group.spawn("two")
            with group.map(iter(["three"])) as results:
                [third] = results
        hanging = supervisor.spawn("hang")
        supervisor.drain(0.01)
    assert [each.resumed for each in (first, second.result, third)] == [True, False, False]
    assert (group.usage.turns, hanging.result.cancelled_by) == (3, "drain")


def test_an_override_reaches_both_fronts():
    async def main():
        async with aio.open_supervisor() as supervisor:
            return await supervisor.run("aio")

    with override(obey), sync.open_supervisor() as supervisor:
        assert (supervisor.run("sync").value, asyncio.run(main()).value) == ("sync", "aio")


@pytest.mark.extended
def test_merge(pi, repository):
    with sync.open_scripted_model({"task": [bash("echo new > c.txt"), "Done."]}) as model:
        with sync.open_supervisor(runner=model.runner(pi.command)) as supervisor:
            result = supervisor.run(Task("task", worktree=Worktree()))
            merged = sync.merge(supervisor, [result], into="all", verify="test -s c.txt")
    assert git("show", f"{merged.commit}:c.txt") == "new"


def test_a_cancellation_frees_a_tool_whose_threads_wait_for_its_childs_slot():
    answers = []
    called = threading.Event()

    def fan_out() -> str:
        called.set()
        with ThreadPoolExecutor() as pool:
            answers.extend(result.value for result in pool.map(supervisor.run, "ab"))
        return "done"

    with scripted(by_prompt({"top": relay(Call("fan_out"))}), max_concurrency=1) as supervisor:
        with supervisor.spawn(Task("top", tools=[fan_out])) as child:
            called.wait()
    assert (child.state, answers) == ("cancelled", ["a", "b"])


def test_a_program_exits_with_a_generator_suspended_in_a_block():
    program = """if True:
        from nursery_agents import sync
        from nursery_agents.testing import ScriptedRunner

        def answers():
            with sync.open_supervisor(runner=ScriptedRunner(lambda _: "ok")) as supervisor:
                with supervisor.spawn("one") as child, child.events() as stream:
                    with supervisor.map(iter("abc")) as results:
                        yield from results

        kept = answers()
        print(next(kept).value)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"ok\n", b"")
