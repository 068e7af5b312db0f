"""A result as a row of a table, and as the body of a response."""

import json
import math
from typing import Any

import attrs
import pandas
from starlette.responses import JSONResponse

from nursery_agents import Changes, State, Task, open_supervisor
from nursery_agents._values.lifecycle import Transition
from nursery_agents.batch._output import Csv
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, ScriptedRunner
from tests.support import Review, run_one, submit


async def test_a_batchs_results_make_a_table():
    runner = ScriptedRunner({"a": submit(score=3), "b": HttpError(401)})
    tasks = [Task(name, key=name.upper(), output_type=Review, metadata={"n": 1}) for name in "ab"]
    async with open_supervisor(runner=runner, store="s.db") as supervisor:
        async with supervisor.map(tasks, batch="night", ordered=True, limit=1) as results:
            live = [result.to_dict() async for result in results]
    rows = [result.to_dict() for result in await Store("s.db").results(batch="night")]
    assert rows == live == json.loads(json.dumps(live))
    assert {type(row["state"]) for row in rows} == {str}
    table = pandas.DataFrame(rows).set_index("key")
    assert table["state"].to_dict() == {"A": "completed", "B": "failed"}
    assert table.at["A", "answer"] == {"score": 3, "notes": []}
    assert table.at["B", "provider_error"] == "auth"
    assert [table[name].dtype.kind for name in ("cost", "seconds", "tokens")] == ["f", "f", "i"]
    assert pandas.json_normalize(rows).loc[0, ["answer.score", "metadata.n"]].tolist() == [3, 1]


async def test_a_strict_encoder_takes_any_answer():
    answer = {"a\ud800": [math.nan, -math.inf, 1.5, "é\udfff"]}
    task = Task("a", output_type=dict[str, Any], metadata={"tags": ["x"]})
    result = await run_one(ScriptedRunner({"a": submit(value=answer)}), task)
    body = json.loads(JSONResponse(result.to_dict()).body)
    assert body["answer"] == {"a\\ud800": [None, None, 1.5, "é\\udfff"]}
    result.to_dict()["metadata"]["tags"].clear()
    assert result.task.metadata == {"tags": ["x"]}


async def test_the_dict_has_each_column_of_the_csv():
    changes = Changes(base="1", branch="b", commit="2", files=1, insertions=3, refs=("x", "y"))
    result = attrs.evolve(await run_one(ScriptedRunner({"task": "done"})), changes=changes)
    fields = result.to_dict()
    layout = Csv([], None, has_worktrees=True, has_harnesses=True)
    assert {*fields} - {*layout.header} == {"key", "prompt", "metadata", "answer", "seconds"}
    assert (fields["output"], fields["answer"], fields["attempts"]) == ("done", None, 1)
    of_work = [fields[name] for name in ("branch", "changes", "changes.commit", "changes.refs")]
    assert of_work == ["b", "1 file, +3 -0", "2", "x y"]


async def test_seconds_leave_out_the_queue_and_the_time_between_attempts():
    result = await run_one(ScriptedRunner({"task": "done"}))
    [attempt] = result.attempts
    attempts = [attrs.evolve(attempt, started_at=at, ended_at=at + 2) for at in (10, 50)]
    assert attrs.evolve(result, attempts=tuple(attempts)).seconds == 4
    times = {State.QUEUED: 0, State.STARTING: 10, State.RUNNING: 11, State.ORPHANED: 15}
    transitions = tuple(Transition(*each) for each in times.items())
    assert attrs.evolve(result, attempts=(), transitions=transitions).seconds == 5
    assert attrs.evolve(result, attempts=(), transitions=transitions[:1]).seconds == 0
