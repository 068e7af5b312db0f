"""SIGKILL at seeded moments of examples/workflow.py on real Pi, and a restart after each.

Run by `make test-kills`, with KILLS as their number. Each answer of the model is unique, so a step
that ran again would show.
"""

import itertools
import math
import os
import random
import subprocess
from collections import Counter, defaultdict

import pytest
import trio

from nursery_agents.store import Store
from nursery_agents.testing import open_scripted_model
from tests.docs.test_examples import launch
from tests.support import bash, git, submit, wait_for_orphans
from tests.workspace.support import users_state

KILLS = int(os.environ.get("KILLS", "10"))
# The first two parts conflict, so the merge has an agent to pay as well.
PARTS = ["echo one > a.txt", "echo two > a.txt", "echo three > c.txt"]
SENT_BACK = "Your work is being merged"
STEPS = 7
LONGEST_DELAY = 1.5  # Seconds from a step's end to the kill. Further steps can end in this.


class Model:
    """Plays the workflow's agents, and notes the step of each call."""

    def __init__(self):
        self.steps = []
        self._numbers = itertools.count()

    def __call__(self, request):
        token = f"token-{next(self._numbers)}"
        sent_back = next((text for text in request.user_messages if SENT_BACK in text), None)
        self.steps.append(step_of(sent_back or request.prompt))
        if request.prompt.startswith("Plan"):
            return submit(parts=[f"{part} # {token}" for part in PARTS])
        if request.prompt.startswith("Review"):
            return submit(is_good=True, reason=token)
        if request.turn % 2:
            return token
        return bash("echo both > a.txt" if sent_back else request.prompt)


def step_of(prompt):
    return SENT_BACK if SENT_BACK in prompt else prompt[:100]


async def finished_steps(name):
    children = await Store().children()
    done = (child for child in children if child.batch == name and child.state == "completed")
    return Counter(step_of(child.prompt) for child in done)


async def run_until_killed(options, steps, delay):
    """Kill the workflow `delay` seconds after it has shown `steps`. Return its code and lines."""
    process = await trio.lowlevel.open_process(**options, stdout=subprocess.PIPE)
    output = b""
    async with process.stdout:
        while output.count(b"\n") < steps:
            data = await process.stdout.receive_some()
            assert data, output
            output += data
        with trio.move_on_after(delay):
            await process.wait()
        process.kill()
        output += b"".join([data async for data in process.stdout])
    return await process.wait(), output.decode().splitlines()


@pytest.mark.timeout(600 + 30 * KILLS)
async def test_each_finished_step_keeps_its_answer_and_is_paid_once(pi, repository, orphanage):
    chance, model, kills, before = random.Random(0), Model(), 0, users_state()
    finished_at_kills = []
    async with open_scripted_model(model) as served:
        for name in (f"flow-{number}" for number in itertools.count()):
            options = launch("workflow.py", [name, "Count", "test -s a.txt"], pi, served)
            code, answers = None, defaultdict(set)
            moments = sorted(chance.choices([*range(STEPS), *[STEPS] * 3], k=8))
            while code != 0:
                finished = await finished_steps(name)
                moment = (0, math.inf)
                if moments and kills < KILLS:
                    moment = (moments.pop(0), chance.uniform(0, LONGEST_DELAY))
                model.steps.clear()
                code, lines = await run_until_killed(options, *moment)
                assert code in (0, -9)
                assert finished.keys().isdisjoint(model.steps)
                for key, _, answer in (line.partition(" ") for line in lines):
                    answers[key].add(answer)
                if code:
                    kills += 1
                    finished_at_kills.append((await finished_steps(name)).total())
                await trio.to_thread.run_sync(wait_for_orphans)
            assert lines[-1].startswith("merged 3 of 3 parts")
            del answers["merged"]
            assert [len(each) for each in answers.values()] == [1] * STEPS
            assert [*(await finished_steps(name)).values()] == [1] * (STEPS + 1)
            assert git("show", f"{name}:a.txt", f"{name}:c.txt") == "both\nthree"
            if kills == KILLS:
                break
    assert users_state() == before
    print(f"kills by the number of finished steps: {sorted(Counter(finished_at_kills).items())}")
