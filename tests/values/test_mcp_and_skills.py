"""The fields `mcp`, `skills`, `base_prompt` and `instruction_files`, where no Pi is needed."""

import json
import re
from pathlib import Path

import pytest

from nursery_agents import Task, open_supervisor
from nursery_agents._persistence.fingerprints import Questions, fingerprint
from nursery_agents._secrets.masker import masker_of
from nursery_agents._values.task import secret_sources
from nursery_agents.testing import Call, ScriptedRunner
from tests.pi.set_up import write
from tests.pi.test_own_mcp import files_with
from tests.runners.test_refusals import Wrapper
from tests.support import by_prompt, obey, relay, run_one

OLD, NEW = "s3cr3t-4f9a1c77e2b05d", "n3w-8b61d0c4aa93e7f2"
URL = "https://mcp.test/mcp"
DB = {"db": {"command": "db-mcp"}}


def with_args(*args):
    return {"command": "db-mcp", "args": args}


def filled(server, secret):
    return Task("task", mcp={"db": json.loads(json.dumps(server).replace("SECRET", secret))})


def identity(task):
    return Questions(ScriptedRunner()).of(task).identity


@pytest.mark.parametrize(
    ("server", "words"),
    [
        (OLD, "mcp['db'] must be a mapping"),
        ({}, "either a 'command' or a 'url'"),
        ({"command": "a", "url": URL}, "either a 'command' or a 'url'"),
        ({"command": ["a", OLD]}, "['command'] must be a str"),
        ({"command": " "}, "['command'] is empty"),
        ({"command": "a", "args": OLD}, "['args'] must be a list"),
        ({"command": "a", "args": [f"{OLD}\0"]}, "['args'][0] contains NUL"),
        ({"command": "a", "env": {"PORT": 1}}, "['env']['PORT'] must be a str"),
        ({"command": "a", "env": {f"A={OLD}": ""}}, "not a valid name"),
        ({"command": "a", "enviroment": {"A": OLD}}, "takes no 'enviroment'"),
        ({"command": "a", "headers": {}}, "takes no 'headers'"),
        ({"command": "a", "type": "http"}, "['type'] must be 'stdio'"),
        ({"command": "a", "timeout": 0}, "seconds above 0"),
        ({"command": "a", "enabled": "no"}, "True or False"),
        ({"command": "a", "toolExposure": {"a": "all"}}, "must be 'direct' or"),
        ({"url": URL, "type": "sse"}, "does not speak SSE"),
        ({"url": URL, "oauth": {"clientSecret": OLD}}, "Give a token in 'headers'"),
        ({"url": f"mcp.test/{OLD}"}, "must be an address"),
        ({"url": f"https://me:{OLD}@mcp.test"}, "takes no login"),
        ({"url": URL, "headers": {"Key": f"{OLD}\n"}}, "header cannot carry"),
    ],
)
def test_a_bad_server_is_refused_without_its_values(server, words):
    with pytest.raises((TypeError, ValueError), match=re.escape(words)) as raised:
        Task("task", mcp={"db": server})
    assert OLD not in str(raised.value)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"mcp": "mcp.json"}, "mcp must be a mapping"),
        ({"mcp": {"command": "db-mcp"}}, "must be a mapping, as in"),
        ({"mcp": {"a.b": DB["db"]}}, "'a.b' in mcp must have"),
        ({"mcp": {"a-b": DB["db"], "a_b": DB["db"]}}, "twice"),
        ({"skills": Path("a")}, "also for one skill"),
        ({"skills": [""]}, "not the path of a skill"),
        ({"skills": [1]}, "must be a path"),
        ({"base_prompt": " "}, "base_prompt is empty"),
        ({"instruction_files": ["AGENTS.md"]}, "instruction_files must be"),
    ],
)
def test_a_bad_field_is_refused(fields, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Task("task", **fields)


def test_a_clients_whole_file_is_taken_and_copied():
    server = {"type": "stdio", "command": Path("db-mcp"), "args": [], "disabled": False}
    off = {"a": {"enabled": False}, "b": {"command": "b", "disabled": True}}
    task = Task("task", mcp={"mcpServers": {"db": server, **off}})
    server["args"].append("later")
    assert task.mcp == {"db": {"command": "db-mcp", "args": []}}


@pytest.mark.parametrize(
    "server",
    [
        {"command": "a", "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": "SECRET"}},
        {"command": "a", "env": {"DATABASE_URL": "postgres://me:SECRET@db/a"}},
        {"command": "a", "env": {"HEADERS": '{"Authorization": "Bearer SECRET"}'}},
        {"url": URL, "headers": {"Authorization": "Bearer SECRET"}},
        {"url": URL, "headers": {"X-API-Key": "SECRET"}},
        {"url": f"{URL}?profile=a&key=SECRET"},
        {"url": f"{URL}?exaApiKey=SECRET"},
        with_args("--api-key", "SECRET"),
        with_args("--access-token=SECRET"),
        with_args("run", "-e", "DB_PASSWORD=SECRET", "image"),
        with_args("mcp-remote", URL, "--header", "Authorization: Bearer SECRET"),
        with_args("mcp-remote", f"{URL}?token=SECRET"),
        with_args("-y", "postgres://me:SECRET@db/a"),
        with_args("--dsn", "host=db password=SECRET"),
        with_args("--config", '{"apiKey": "SECRET"}'),
        with_args("--api-key SECRET"),
        with_args("-c", "serve --api-key SECRET; echo it's over"),
        with_args("-c", "TOKEN='SECRET' serve"),
        with_args("-c", "ssh host 'serve --password SECRET'"),
        with_args("-c", "mcp-remote -H 'Authorization: Bearer SECRET'"),
        {"command": "python serve.py --api-key SECRET"},
        {"command": "serve postgres://me:SECRET@db/a"},
        {"command": "a", "env": {"OPTIONS": "--api-key SECRET --verbose"}},
    ],
)
def test_a_secret_is_masked_and_may_be_rotated(server):
    task = filled(server, OLD)
    assert OLD not in masker_of(*secret_sources(task, None)).text(f"It is {OLD}.") + repr(task)
    assert identity(task) == identity(filled(server, NEW))


@pytest.mark.parametrize(
    "server",
    [
        {"url": "https://mcp.test/s/SECRET/mcp"},
        {"url": URL, "headers": {"X-Signature": "SECRET"}},
        with_args("SECRET"),
    ],
)
def test_what_only_looks_like_a_token_is_masked_but_may_also_name_another_server(server):
    token = "ZjQ5YTFjNzdlMmIwNWQ4YjYx"
    task = filled(server, token)
    assert masker_of(*secret_sources(task, None)).text(token) == "[secret:mcp_token]"
    assert identity(task) != identity(filled(server, token[::-1]))


@pytest.mark.parametrize(
    "server",
    [
        {"command": "SECRET"},
        {"command": "a", "cwd": "SECRET"},
        {"command": "a", "env": {"TENANT": "SECRET"}},
        {"command": "a", "env": {"AUTH_URL": "https://SECRET.test"}},
        {"command": "a", "env": {"DATABASE_URL": f"postgres://me:{OLD}@db/SECRET"}},
        {"command": "a", "toolExposure": {"SECRET": "hidden"}},
        {"url": f"{URL}?key={OLD}&project=SECRET"},
        {"url": URL, "headers": {"X-Tenant": "SECRET"}},
        with_args("--no-auth", "/data/SECRET.db"),
        with_args("--no-auth", "SECRET"),
        with_args("--dsn", f"password={OLD} host=SECRET"),
        with_args(f"password={OLD};host=SECRET"),
        with_args("-c", f"serve --token {OLD} --tenant SECRET"),
        with_args("@scope/server-SECRET@1.2.3"),
    ],
)
def test_any_other_value_makes_another_server(server):
    task = filled(server, "acme")
    assert identity(task) != identity(filled(server, "globex"))
    assert masker_of(*secret_sources(task, None)).text("acme") == "acme"


def test_a_task_without_these_fields_has_the_fingerprint_that_was_stored():
    assert (
        fingerprint(Task("task", cwd="/", tools=["read"], system_prompt="More"))
        == "152ca79f9120f315a047f36253c382d7"
    )


async def test_a_resume_runs_a_task_again_only_if_it_has_changed():
    async def is_resumed(**fields):
        async with (
            open_supervisor(runner=ScriptedRunner(obey), store="store.db") as supervisor,
            supervisor.map([Task("task", key="k", **fields)], resume=True) as results,
        ):
            return (await anext(results)).resumed

    write("skill/SKILL.md", "One")
    server = {"command": "db-mcp", "env": {"TOKEN": OLD, "NAME": "unstored"}}
    fields = {"mcp": {"db": server}, "skills": ["skill"]}
    assert not await is_resumed(**fields)
    server |= {"env": {"NAME": "unstored", "TOKEN": "new"}, "timeout": 5}
    write("skill/__pycache__/run.pyc", "")
    assert await is_resumed(**fields)
    for file in ("SKILL.md", "scripts/run.py"):
        write(f"skill/{file}", "Two")
        assert [await is_resumed(**fields) for _ in range(2)] == [False, True]
    for change in [{"mcp": DB}, {"base_prompt": "Judge."}, {"instruction_files": False}]:
        fields |= change
        assert [await is_resumed(**fields) for _ in range(2)] == [False, True]
    assert files_with("unstored", ".") == []


@pytest.mark.parametrize(
    "fields", [{"mcp": DB}, {"skills": ["a"]}, {"base_prompt": "A"}, {"instruction_files": False}]
)
async def test_a_runner_takes_a_field_only_if_it_honours_the_field(fields):
    class Older(ScriptedRunner):
        honours = ("tools", "system_prompt")

    task = Task("task", **fields)
    assert (await run_one(Wrapper(ScriptedRunner(obey)), task)).state == "completed"
    assert f"takes no {next(iter(fields))}" in (await run_one(Older(), task)).error


async def test_a_child_of_a_python_tool_has_the_servers_whose_tools_it_has():
    launched = {}
    own = {"own": {"command": "a"}}
    below = [
        Task("all", cwd="/"),
        Task("read", tools=["read"]),
        Task("named", tools=["mcp__db__a"]),
        Task("own", tools=[], mcp=own, skills=["b"]),
    ]

    class Watching(ScriptedRunner):
        def open(self, launch):
            launched[launch.task.prompt] = launch.task
            return super().open(launch)

    async def helper() -> str:
        for task in below:
            await supervisor.run(task)
        return "done"

    async def approve(request):
        return (await supervisor.run("approver")).state == "completed"

    script = by_prompt({"above": relay(Call("helper"))})
    async with open_supervisor(runner=Watching(script)) as supervisor:
        await supervisor.run(Task("above", tools=[helper], mcp=DB, skills=["a"], approve=approve))
    servers = {name: task.mcp for name, task in launched.items()}
    assert servers == {"above": DB, "approver": {}, "all": DB, "read": {}, "named": DB, "own": own}
    assert (launched["all"].skills, launched["own"].skills) == (
        (str(Path("a").absolute()),),
        ("b",),
    )
