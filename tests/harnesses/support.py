import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from nursery_agents import open_supervisor
from nursery_agents.runners import SubprocessRunner
from nursery_agents.testing import open_scripted_model

# A test with this mark may start Claude Code and Codex. It runs only under `.ci/loopback-only`.
REAL_AGENT = pytest.mark.real_agent
STAND_IN = "stand-in"
STAND_IN_COMMAND = [sys.executable, "-I", "-S", str(Path(__file__).with_name("stand_in.py"))]
CLAUDE = pytest.param("claude", marks=REAL_AGENT)
CODEX = pytest.param("codex", marks=REAL_AGENT)
ON_EACH = pytest.mark.parametrize("harness", [STAND_IN, CLAUDE, CODEX])


def variables_for(model):
    """Return the variables that point every agent at a scripted model."""
    return {**model.env, "STAND_IN_URL": model.base_url, "STAND_IN_KEY": model.api_key}


@asynccontextmanager
async def open_agents(script, *, env=None, runner=SubprocessRunner, **options):
    """Yield a supervisor whose children, of any harness, use the scripted model, and that model."""
    async with open_scripted_model(script, settings={"retry": {"baseDelayMs": 10}}) as model:
        chosen = runner(env={**variables_for(model), **(env or {})})
        async with open_supervisor(runner=chosen, **{"provider_wait": 0, **options}) as supervisor:
            yield supervisor, model


async def run_agent(script, task, **options):
    """Return a task's result, and the requests that the model got."""
    async with open_agents(script, **options) as (supervisor, model):
        return await supervisor.run(task), model.requests
