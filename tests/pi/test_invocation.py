"""The arguments that a Pi process is started with."""

import json

import pytest

from nursery_agents import Task
from tests.support import fake, run_one

DEFAULT = {"defaultProvider": "p", "defaultModel": "m"}


@pytest.mark.parametrize(
    ("user", "project", "args", "added"),
    [
        (json.dumps(DEFAULT), "{}", [], ["--model", "p/m"]),
        ("\ufeff" + json.dumps(DEFAULT), "", [], ["--model", "p/m"]),
        (json.dumps(DEFAULT), '{"defaultModel": "other"}', [], []),
        (json.dumps(DEFAULT), "{}", ["--model", "mine"], []),
        (json.dumps({**DEFAULT, "enabledModels": ["x"]}), "{}", [], []),
        ("", "[not json", [], []),
    ],
)
async def test_the_default_model_is_named_only_where_nothing_else_has_a_say(
    user, project, args, added, tmp_path
):
    for folder, text in [("home/.pi/agent", user), (".pi", project)]:
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "settings.json").write_text(text)
    runner = fake("accept(); say(json.dumps(sys.argv[5:-4])); settle()", args=args)
    env = {"HOME": str(tmp_path / "home"), "PI_CODING_AGENT_DIR": None}
    result = await run_one(runner, Task("task", env=env))
    assert json.loads(result.output) == args + added
