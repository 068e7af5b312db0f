"""What a `Model` takes, what is kept of it, and what a resume and a runner make of it."""

from pathlib import Path

import attrs
import pytest

from nursery_agents import Model, Retries, Task, open_supervisor
from nursery_agents._limits.providers import Providers, route_of
from nursery_agents._persistence.fingerprints import fingerprint
from nursery_agents._values.model import in_place_of
from nursery_agents.runners import Resolved
from nursery_agents.store import Store
from nursery_agents.testing import HttpError, ScriptedRunner
from tests.command_line import cli

KEY = "sk-0f9e8d7c6b5a4f3e2d1c"
URL = "http://localhost:11434/v1"
LOCAL = Model("qwen", base_url=URL, api_key=KEY, cost={"input": 1, "output": 2}, temperature=0)
TENANT = Model("anthropic/big", api_key=KEY, max_output_tokens=9)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"base_url": f"https://me:{KEY}@example.com/v1"}, "no login"),
        ({"base_url": f"https://example.com/v1?key={KEY}"}, "no query"),
        ({"base_url": "localhost:11434"}, "such as http"),
        ({"base_url": f"http://me:{KEY}/v1"}, "such as http"),
        ({"base_url": URL, "api_key": f"{KEY}\nmore"}, "HTTP header"),
        ({"base_url": URL, "api_key": KEY.encode()}, "must be a str"),
        ({"base_url": URL, "api_key": ""}, "is empty"),
        ({"base_url": URL, "api": "openai"}, "must be one of"),
        ({"base_url": URL, "cost": 1.5}, "per million"),
        ({"base_url": URL, "cost": {"input": 1}}, "per million"),
        ({"base_url": URL, "cost": {"input": 1, "output": float("nan")}}, "0 or more"),
        ({"api_key": KEY}, "provider/id"),
        ({"context_window": 32_000}, "goes with base_url"),
        ({"temperature": -1}, "0 or more"),
        ({"temperature": "0"}, "must be a number"),
        ({"max_output_tokens": 0}, "at least 1"),
    ],
)
def test_bad_fields_are_refused_and_no_error_shows_a_key(fields, words):
    with pytest.raises((TypeError, ValueError), match=words) as caught:
        Model("qwen", **fields)
    assert KEY not in str(caught.value)


def test_a_repr_has_no_key():
    assert KEY not in repr(Task("task", model=LOCAL, retries=Retries(fallback_models=[TENANT])))


@pytest.mark.parametrize(
    ("usual", "name", "expected"),
    [
        (LOCAL, "localhost:11434/qwen", LOCAL),
        (LOCAL, "tiny", attrs.evolve(LOCAL, name="tiny", cost=None)),
        (LOCAL, "openai/gpt", Model("openai/gpt", temperature=0)),
        (TENANT, "Anthropic/small", attrs.evolve(TENANT, name="anthropic/small")),
        (TENANT, "small", attrs.evolve(TENANT, name="anthropic/small")),
        (TENANT, "openai/gpt", Model("openai/gpt", max_output_tokens=9)),
        (TENANT, LOCAL, LOCAL),
        ("anthropic/big", "small", "small"),
    ],
)
def test_a_plain_name_keeps_a_key_only_within_its_provider(usual, name, expected):
    assert in_place_of(usual, name) == expected


def test_another_server_or_key_is_another_provider_and_another_temperature_is_not():
    providers = Providers(0)

    def provider(model, **changes):
        task = Task("task", model=attrs.evolve(model, **changes))
        return providers.learn(route_of(task, Path()), "same/name")

    assert provider(LOCAL) is provider(LOCAL, temperature=1, name="tiny")
    others = [provider(LOCAL, base_url=f"{URL}/b"), provider(LOCAL, api_key="b")]
    others += [provider(TENANT), provider(TENANT, api_key="b"), provider(TENANT, api_key=None)]
    assert len({id(each) for each in (provider(LOCAL), *others)}) == 6


def test_a_model_with_only_a_key_has_the_fingerprint_of_its_name():
    model = Model("anthropic/big", api_key=KEY)
    assert fingerprint(Task("a", model=model)) == fingerprint(Task("a", model=model.name))


async def test_a_resume_sees_every_change_but_that_of_the_key():
    async def run(**changes):
        task = Task(f"say {KEY}", key="k", model=attrs.evolve(LOCAL, **changes))
        async with supervisor.map([task], resume=True) as results:
            return await anext(results)

    runner = ScriptedRunner(lambda request: str(request.temperature))
    async with open_supervisor(runner=runner, store="store.db") as supervisor:
        first = await run()
        assert (await run(temperature=0.0, base_url=f"{URL}/", api_key="rotated")).resumed
        assert (await run(temperature=1)).value == "1.0"
        assert not (await run(base_url="http://localhost:8080/v1")).resumed
    record = (await Store("store.db").result(first.id)).task
    assert (record.prompt, record.model) == ("say [secret:api_key]", "qwen")
    assert record.model_options == {"base_url": URL, "cost": LOCAL.cost, "temperature": 0}


@pytest.mark.parametrize("honours", [("model",), None])
async def test_a_runner_that_takes_only_names_refuses_a_model_also_as_a_fallback(honours):
    class OnlyNames(ScriptedRunner):
        def open(self, launch):
            def report(each):
                is_resolved = isinstance(each, Resolved)
                launch.report(attrs.evolve(each, honours=()) if is_resolved else each)

            return super().open(attrs.evolve(launch, report=report))

    OnlyNames.honours = honours
    retries = Retries(1, delay=0, fallback_models=[LOCAL])
    async with open_supervisor(runner=OnlyNames({"task": HttpError(400)})) as supervisor:
        for task in (Task("task", model=LOCAL), Task("task", retries=retries)):
            result = await supervisor.run(task)
            assert result.stop_reason == "spawn_error"
            assert "takes no Model" in result.error


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--temperature", "0"], "--temperature goes with --model"),
        (["--model", "m", "--context-window", "9000"], "--context-window describes a server"),
        (["--model", "a/m", "--api-key-env", "UNSET_KEY"], "UNSET_KEY is not set"),
        (["--model", "a/m", "--api-key-env", KEY], "that variable is not set"),
        (["--model", "m", "--base-url", f"http://u:{KEY}@h"], "a key with --api-key-env"),
    ],
)
async def test_bad_flags(flags, words):
    Path("rows.csv").write_text("prompt\none\n")
    for command in (["run", "task"], ["batch", "rows.csv"]):
        code, _, err = await cli(*command, *flags)
        assert (code, words in err, KEY in err) == (2, True, False), err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--model", "anthropic/big", "--api-key-env", "TENANT"], "not for openai/gpt"),
        (["--model", "{model}", "--base-url", URL], "row 3, field 'model': it is empty"),
    ],
)
async def test_a_row_can_neither_send_the_key_elsewhere_nor_leave_the_server(flags, words):
    Path("rows.csv").write_text("prompt,model\none,openai/gpt\ntwo,\n")
    code, _, err = await cli("batch", "rows.csv", *flags, env={"TENANT": KEY})
    assert (code, words in err) == (2, True), err
