"""A row whose answer is a Pydantic model goes back only with that model's validators."""

import pytest
from pydantic import BaseModel

from nursery_agents import Task, Worktree, merge
from nursery_agents.store import Store
from nursery_agents.testing import Reply
from tests.support import bash, submit

pytestmark = pytest.mark.usefixtures("repository")


class Note(BaseModel):
    text: str


def script(request):
    is_sent_back = len(request.user_messages) > 1
    if request.turn % 2:
        return submit(text="again" if is_sent_back else "first")
    keep_both = "sed -i '/^[<=>|]\\{7\\}/d' a.txt"
    return Reply(calls=[bash(keep_both if is_sent_back else f"echo {request.prompt} >> a.txt")])


async def test_a_stored_row_is_refused_and_the_supervisors_own_row_goes_back(pi):
    tasks = [Task(key, key=key, worktree=Worktree(), output_type=Note) for key in "xy"]
    async with pi.open(script, store="../store.db") as (supervisor, model):
        async with supervisor.map(tasks, ordered=True) as stream:
            results = [result async for result in stream]
        stored = await Store("../store.db").results(batch="default")
        merged = await merge(supervisor, stored, into="one", verify="true", resolve=True)
        assert "a function or a secret in output_schema" in merged.left_out[0].detail
        assert len(model.requests) == 4
        merged = await merge(supervisor, results, into="all", verify="true", resolve=True)
    assert [result.value for result in merged.included] == [Note(text="first"), Note(text="again")]
