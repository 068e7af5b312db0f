"""Every list of a task's fields follows from what the fields declare."""

import shutil
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

import nursery_agents
from nursery_agents import Task, TaskRecord
from nursery_agents._persistence.fingerprints import fingerprint
from nursery_agents._values.field_rules import rules, rules_by_name
from nursery_agents._values.task import FIELD_RULES

TRIAL_FIELD = """\
    trial: bool = attrs.field(
        default=False,
        validator=task_checks.check_switch,
        kw_only=True,
        metadata=rules(stored=True, fingerprinted=True, inherited=True, needs="trial"),
    )
"""
USE_OF_THE_TRIAL_FIELD = """
import trio
from nursery_agents import Task, open_supervisor
from nursery_agents._persistence.fingerprints import fingerprint
from nursery_agents.store import Store
from nursery_agents.testing import Call, ScriptedRunner

class Honouring(ScriptedRunner):
    honours = (*ScriptedRunner.honours, "trial")

async def main():
    async def helper() -> str:
        return str((await supervisor.run("below")).task.trial)

    def script(request):
        if request.prompt != "above":
            return "done"
        return request.tool_results[-1] if request.turn else Call("helper", {})

    async def resumed(task):
        async with supervisor.map([task], resume=True) as results:
            return (await anext(results)).resumed

    async with open_supervisor(runner=Honouring(script), store="store.db") as supervisor:
        result = await supervisor.run(Task("above", trial=True, tools=[helper]))
        print("inherited", result.value)
        print("stored", (await Store("store.db").result(result.id)).task.trial)
        tasks = [Task("a", key="k", trial=trial) for trial in (False, False, True)]
        print("resumed", *[await resumed(task) for task in tasks])
        async with supervisor.conversation(trial=True) as conversation:
            print("in a conversation", (await conversation.send("a").wait()).task.trial)
    async with open_supervisor(runner=ScriptedRunner(script)) as supervisor:
        print((await supervisor.run(Task("a", trial=True))).error)
    print(fingerprint(Task("a")))

trio.run(main)
"""


def test_a_field_without_rules_is_refused():
    assert FIELD_RULES.keys() == attrs.fields_dict(Task).keys()

    @attrs.frozen
    class More(Task):
        forgotten: bool = False

    with pytest.raises(TypeError, match=r"More\.forgotten needs metadata=rules"):
        rules_by_name(More)


def test_a_fingerprinted_field_must_be_stored():
    with pytest.raises(TypeError, match="must be stored"):
        rules(stored=False, fingerprinted=True, inherited=False, needs=None)


def test_each_field_of_the_record_belongs_to_a_field_of_the_task():
    stored = [name for each in FIELD_RULES.values() for name in each.stored]
    from_elsewhere = ["agent_file", "runner_env_names", "omitted", "row_name"]
    assert sorted([*stored, *from_elsewhere]) == sorted(attrs.fields_dict(TaskRecord))


def test_a_new_field_needs_only_its_declaration():
    shutil.copytree(Path(nursery_agents.__file__).parent, "nursery_agents")
    source = Path("nursery_agents/_values/task.py")
    source.write_text(source.read_text().replace("    cpus: ", TRIAL_FIELD + "    cpus: "))
    said = subprocess.check_output([sys.executable, "-c", USE_OF_THE_TRIAL_FIELD], text=True)
    assert said.splitlines() == [
        "inherited True",
        "stored True",
        "resumed False True False",
        "in a conversation True",
        "the runner 'scripted' takes no trial",
        fingerprint(Task("a")),  # A task without the field still matches its stored result.
    ]
