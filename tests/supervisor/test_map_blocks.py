"""A map starts no more tasks that would fail for a cause which they share."""

import itertools
import sys
from collections import Counter

import pytest
import trio

from nursery_agents import Retries, Task, Worktree, open_supervisor
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner
from tests.support import git

NO_CREDIT = HttpError(402, "Insufficient credits")
LASTING = {
    "no credit": NO_CREDIT,
    "no key": HttpError(401, "Invalid API key"),
    "no such model": HttpError(404, "The model `ill` does not exist"),
}


def unheard_of(request):
    return HttpError(400, f"The piggy bank is empty (request {request.prompt}1)")


def rows(count, **fields):
    return [Task(f"{number}", **fields) for number in range(count)]


def mixed(count):
    return [Task(f"{n}", model="b/well" if n % 2 else "a/ill") for n in range(count)]


async def run_all(script, tasks, *, jobs=4, store=None, **options):
    """Return the results, why the map stopped, and the prompt of each model call."""
    prompts = []

    def noting(request):
        prompts.append(request.prompt)
        return script(request)

    async with (
        open_supervisor(runner=ScriptedRunner(noting), max_concurrency=jobs, store=store) as pool,
        pool.map(tasks, resume=store is not None, **options) as stream,
    ):
        results = [result async for result in stream]
    return results, stream.stopped, prompts


def count_states(results):
    return Counter(result.state.value for result in results)


@pytest.mark.parametrize("as_input", [list, iter])
@pytest.mark.parametrize("words", LASTING)
async def test_lasting_trouble_stops_one_provider_with_one_message(words, as_input, caplog):
    def script(request):
        return LASTING[words] if request.model == "ill" else "ok"

    results, stopped, prompts = await run_all(script, as_input(mixed(200)))
    assert count_states(results)["completed"] == 100
    assert len(prompts) <= 100 + 4
    assert (stopped.reason, stopped.message.startswith(f"a has {words}")) == (
        "provider_error",
        True,
    )
    [warning] = caplog.messages
    assert (words in warning, LASTING[words].message in warning) == (True, False)
    assert LASTING[words].message in stopped.message
    assert "\n" not in stopped.message


async def test_no_credit_stops_the_other_models_of_the_account_but_no_other_account():
    def script(request):
        return "ok" if request.prompt.startswith("paid") else NO_CREDIT

    kinds = [
        Task("unpaid", model="a/one"),
        Task("unpaid too", model="a/two"),
        Task("paid", model="a/one", env={"A_API_KEY": "the key of a tenant"}),
    ]
    _, _, prompts = await run_all(script, kinds * 20, jobs=1)
    assert Counter(prompts) == {"unpaid": 1, "unpaid too": 1, "paid": 20}


async def test_tasks_in_folders_of_their_own_share_the_default_model(tmp_path):
    folders = [tmp_path / f"{number}" for number in range(50)]
    for folder in folders:
        folder.mkdir()
    _, _, prompts = await run_all(lambda _: NO_CREDIT, [Task("x", cwd=each) for each in folders])
    assert len(prompts) <= 4


async def test_an_endless_input_is_left_alone_and_each_task_that_was_read_has_a_result():
    numbers = itertools.count()
    results, stopped, prompts = await run_all(lambda _: NO_CREDIT, map(str, numbers))
    assert len(prompts) <= 4
    assert len(results) == next(numbers) <= 54
    assert {each.cancelled_by for each in results} == {None, stopped.reason}


async def test_an_ordered_map_leaves_no_gap_for_a_blocked_task():
    tasks = [*mixed(60), *rows(40, model="a/ill")]
    results, _, _ = await run_all(
        lambda request: NO_CREDIT if request.model == "ill" else "ok", tasks, ordered=True, limit=1
    )
    assert [each.task.prompt for each in results] == [task.prompt for task in tasks[:60]]


@pytest.mark.parametrize("fallback", ["ok", NO_CREDIT])
async def test_tasks_with_a_fallback_model_stop_only_once_that_fails_too(fallback, autojump_clock):
    tasks = rows(40, model="a/ill", retries=Retries(1, fallback_models=["b/spare"]))
    results, stopped, _ = await run_all(
        lambda request: NO_CREDIT if request.model == "ill" else fallback, tasks
    )
    if fallback == "ok":
        assert (count_states(results), stopped) == ({"completed": 40}, None)
    else:
        assert (len(results) <= 4, stopped.reason) == (True, "provider_error")


async def test_ten_in_a_row_with_a_wording_that_nobody_knows_stop_only_their_model():
    def script(request):
        return unheard_of(request) if request.model == "ill" else "ok"

    results, stopped, _ = await run_all(script, mixed(200), jobs=1)
    assert count_states(results) == {"completed": 100, "failed": 10}
    assert (stopped.reason, "piggy bank" in stopped.message) == ("failure_streak", True)


async def test_keep_going_runs_all():
    results, stopped, _ = await run_all(unheard_of, rows(30), keep_going=True)
    assert (count_states(results), stopped) == ({"failed": 30}, None)


async def never_passes(work):
    return "1 test failed"


@pytest.mark.parametrize(
    ("script", "fields"),
    [
        (lambda request: HttpError(400, "prompt is too long: 300000 tokens > 200000 maximum"), {}),
        (lambda request: HttpError(400, "bad " + "x" * int(request.prompt)), {}),
        (lambda request: "ok" if request.prompt.endswith("9") else unheard_of(request), {}),
        (lambda request: "ok", {"verify": never_passes}),
        (lambda request: "ok", {"verify": "exit 1", "verify_tries": 1}),
    ],
    ids=["overflow", "unlike errors", "nine in a row", "failed function", "failed command"],
)
async def test_failures_of_the_tasks_themselves_stop_nothing(script, fields):
    results, stopped, _ = await run_all(script, rows(25, **fields))
    assert (len(results), stopped) == (25, None)


async def test_quick_failures_among_slow_successes_are_not_in_a_row(autojump_clock):
    def script(request):
        return Reply("ok", delay=60) if int(request.prompt) % 3 else unheard_of(request)

    results, stopped, _ = await run_all(script, rows(200), jobs=64)
    assert (len(results), stopped) == (200, None)


@pytest.mark.parametrize("check", ["pytset", "pytset tests/{}.py", ["pytset", "{}"]])
async def test_a_check_that_cannot_be_run_stops_only_the_tasks_that_share_it(check):
    def task(number):
        own = check.format(number) if isinstance(check, str) else [check[0], f"{number}"]
        return Task(f"{number}", verify="true" if number % 4 == 0 else own, verify_tries=1)

    results, stopped, _ = await run_all(lambda _: "ok", [*map(task, range(40))], jobs=1)
    assert count_states(results) == {"completed": 10, "failed": 10}
    assert "same check" in stopped.message


@pytest.mark.parametrize(
    "check", ['test -f "x', f"{sys.executable} chek.py", f"{sys.executable} -m pytset", "make tset"]
)
async def test_other_slips_in_a_check_stop_the_map_too(check):
    results, stopped, _ = await run_all(
        lambda _: "ok", rows(12, verify=check, verify_tries=1), jobs=1
    )
    assert (len(results), stopped.reason) == (10, "failure_streak")


async def test_a_full_disk_stops_only_the_tasks_of_its_repository(repository, tmp_path):
    git("clone", "--quiet", ".", tmp_path / "other")
    full = Worktree(setup="echo cannot write $RANDOM$$: No space left on device; exit 1")
    tasks = [Task(f"{n}", cwd="sub" if n % 2 else ".", worktree=full) for n in range(30)]
    tasks += [Task("elsewhere", cwd=tmp_path / "other", worktree=Worktree()), Task("no worktree")]
    results, stopped, prompts = await run_all(lambda _: "ok", tasks, jobs=1)
    assert (count_states(results)["failed"], prompts) == (10, ["elsewhere", "no worktree"])
    assert "same repository" in stopped.message


@pytest.mark.parametrize("as_input", [list, iter])
async def test_a_resume_runs_the_untried_first_and_then_those_that_failed_alike(as_input):
    def broken(request):
        number = int(request.prompt)
        if number == 0:
            return HttpError(400, "This prompt is not allowed")
        return "ok" if number in (1, 3) else unheard_of(request)

    tasks = rows(30)
    await run_all(broken, tasks, jobs=1, store="store.db")
    results, stopped, prompts = await run_all(
        lambda _: "ok", as_input(tasks), jobs=1, store="store.db"
    )
    assert [*map(int, prompts)] == [*range(14, 30), 2, *range(4, 14)]
    assert (count_states(results), stopped) == ({"completed": 29, "failed": 1}, None)


@pytest.mark.parametrize("ordered", [False, True])
async def test_bad_rows_never_block_good_ones(ordered):
    def script(request):
        return unheard_of(request) if int(request.prompt) < 25 else "ok"

    for _ in range(3):
        results, _, _ = await run_all(script, rows(40), jobs=1, store="store.db", ordered=ordered)
    assert count_states(results)["completed"] == 15


async def test_a_task_of_a_streak_goes_on_in_its_conversation():
    def script(request):
        return unheard_of(request) if request.turn else Call("bash")

    await run_all(script, rows(10), store="store.db")
    results, _, _ = await run_all(
        lambda request: f"{len(request.tool_results)} before", rows(10), store="store.db"
    )
    assert {each.output for each in results} == {"1 before"}


@pytest.mark.parametrize(
    ("refusal", "before", "after", "options", "goes_on"),
    [
        (NO_CREDIT, {}, {"model": "b/well"}, {}, True),
        (NO_CREDIT, {"model": "a/ill"}, {}, {}, False),
        (NO_CREDIT, {}, {"system_prompt": "Be brief"}, {}, False),
        (HttpError(400, "Frozen"), {}, {}, {"retry_failed": True}, True),
        (HttpError(400, "prompt is too long"), {}, {}, {"retry_failed": True}, False),
        ("done", {"verify": "pytset", "verify_tries": 1}, {"verify": "true"}, {}, True),
        ("done", {"verify": "false", "verify_tries": 1}, {"verify": "true"}, {}, False),
    ],
)
async def test_the_same_work_goes_on_once_its_cause_is_mended(
    refusal, before, after, options, goes_on
):
    def script(request):
        return refusal if request.turn else Call("bash")

    await run_all(script, [Task("task", key="k", **before)], store="store.db")
    [result], _, _ = await run_all(
        lambda request: f"{len(request.tool_results)} before",
        [Task("task", key="k", **after)],
        store="store.db",
        **options,
    )
    assert result.value == f"{int(goes_on)} before"


async def test_an_async_input_is_never_kept_waiting_for_a_task_that_was_put_off():
    await run_all(unheard_of, rows(10), store="store.db")
    send, receive = trio.open_memory_channel(1)
    async with (
        open_supervisor(runner=ScriptedRunner(lambda _: "ok"), store="store.db") as supervisor,
        supervisor.map(receive, resume=True) as results,
    ):
        await send.send(Task("0"))
        assert (await anext(results)).output == "ok"
