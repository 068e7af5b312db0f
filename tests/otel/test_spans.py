import json
import os
import signal
import subprocess
import sys
from contextlib import asynccontextmanager

import attrs
import pytest
import trio
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from nursery_agents import (
    Model,
    Persistent,
    Retries,
    Task,
    Timeouts,
    Usage,
    events,
    open_supervisor,
    otel,
)
from nursery_agents.runners import Paused, SubprocessRunner
from nursery_agents.store import Store
from nursery_agents.testing import Call, HttpError, Reply, ScriptedRunner, open_scripted_model
from tests.harnesses.support import STAND_IN_COMMAND, variables_for
from tests.support import HANG, bash, subagent, until, wait_for_orphans

SECRET = "made-up-0123456789-key"
NAMES = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
OPERATIONS = {
    each.value for each in gen_ai_attributes.GenAiOperationNameValues.__members__.values()
}


class Tracing(SpanProcessor):
    """A provider with an in-memory exporter, and a count of the spans that have started."""

    def __init__(self):
        self.started = 0
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.started += 1

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, start):
        return [span for span in self.spans if span.name.startswith(start)]

    def below(self, parent):
        return [span for span in self.spans if span.parent == (parent and parent.context)]

    def tree(self, parent=None, depth=0):
        """Return a line for each span, with its depth and its type of error."""
        lines = []
        for span in self.below(parent):
            error = span.attributes.get("error.type")
            assert (span.status.status_code is StatusCode.ERROR) == (error is not None)
            lines.append("  " * depth + span.name + (f" !{error}" if error else ""))
            lines += self.tree(span, depth + 1)
        return lines

    def total(self, attribute):
        return sum(span.attributes.get(attribute, 0) for span in self.spans)

    @property
    def text(self):
        return "".join(span.to_json() for span in self.spans)


@pytest.fixture
def tracing():
    """Trace the test's children. Each span must end, and use only the conventions' names."""
    tracing = Tracing()
    otel.instrument(tracing.provider)
    yield tracing
    otel.uninstrument()
    assert len(tracing.spans) == tracing.started
    for span in tracing.spans:
        assert {name for name in span.attributes if name.startswith("gen_ai.")} <= NAMES
        assert span.attributes.get("gen_ai.operation.name", "chat") in OPERATIONS


class Edited(ScriptedRunner):
    """Passes on what `edit` makes of each report."""

    def __init__(self, script, edit):
        super().__init__(script)
        self.edit = edit

    @asynccontextmanager
    async def open(self, launch):
        def report(original):
            for each in self.edit(original):
                launch.report(each)

        async with super().open(attrs.evolve(launch, report=report)) as agent:
            yield agent


async def run(script, task="task", **options):
    async with open_supervisor(runner=ScriptedRunner(script), **options) as supervisor:
        return await supervisor.run(task)


def seconds(span):
    return (span.end_time - span.start_time) / 1e9


async def test_real_pi_gives_a_tree_of_agents_calls_and_tools(pi, kind, tracing):
    def look_up() -> str:
        """Look something up."""
        with tracing.span("query"):
            return "found"

    script = {
        "parent": [HttpError(500), subagent("child"), Reply("done", delay=0.2, input_tokens=7)],
        "child": [Call("look_up"), bash("sleep 0.2; false"), "sub"],
    }
    async with pi.open(script, kind=kind) as (supervisor, _):
        with tracing.span("request"):
            task = Task("parent", tools=["bash", look_up], delegate=True, key="row 1")
            result = await supervisor.run(task)
    assert result.value == "done"
    assert tracing.tree() == [
        "request",
        "  invoke_agent",
        "    chat scripted-1 !outage",
        "    chat scripted-1",
        "    execute_tool subagent",
        "      invoke_agent",
        "        chat scripted-1",
        "        execute_tool look_up",
        "          query",
        "        chat scripted-1",
        "        execute_tool bash !tool_error",
        "        chat scripted-1",
        "    chat scripted-1",
    ]
    for parent in tracing.spans:
        ends = [(span.start_time, span.end_time) for span in tracing.below(parent)]
        times = [parent.start_time, *(time for pair in ends for time in pair), parent.end_time]
        assert times == sorted(times)
    agent, last = tracing.named("invoke_agent")[0], tracing.named("chat")[-1]
    assert agent.start_time == round(result.transitions[0].at * 1e9)
    assert agent.end_time == round(result.transitions[-1].at * 1e9)
    assert [event.name for event in agent.events] == ["starting", "running", "settling"]
    assert min(seconds(last), seconds(tracing.named("execute_tool bash")[0])) >= 0.2
    assert tracing.total("gen_ai.usage.input_tokens") == result.usage.input_tokens == 407
    assert tracing.total("gen_ai.usage.output_tokens") == result.usage.output_tokens
    assert tracing.total("nursery_agents.cost") == pytest.approx(result.usage.cost)
    assert agent.attributes["nursery_agents.child_id"] == result.id
    assert agent.attributes["nursery_agents.key"] == "row 1"
    assert (agent.kind, last.kind) == (SpanKind.INTERNAL, SpanKind.CLIENT)
    assert last.attributes["gen_ai.provider.name"] == "scripted"
    assert last.attributes["gen_ai.response.model"] == "scripted-1"
    reasons = [span.attributes["gen_ai.response.finish_reasons"] for span in tracing.named("chat")]
    assert reasons[:2] + reasons[-1:] == [("error",), ("tool_call",), ("stop",)]


async def test_a_call_from_codemode_is_under_the_scripts_span(pi, kind, tracing):
    async def look_up() -> str:
        """Look something up."""
        with tracing.span("query"):
            return "found"

    script = {"task": [Call("codemode", {"code": "return await tools.look_up({});"}), "done"]}
    await pi.run(script, Task("task", tools=["codemode", look_up]), kind=kind)
    assert tracing.tree()[2:5] == [
        "  execute_tool codemode",
        "    execute_tool look_up",
        "      query",
    ]


async def test_a_killed_pi_and_a_cancelled_tool_end_their_spans(pi, tracing):
    async with pi.open({"hang": HANG, "wait": bash("echo up; sleep 1000")}) as (supervisor, _):
        child = supervisor.spawn("hang")
        await until(child, events.TextDelta)
        os.kill(child.pid, signal.SIGKILL)
        await child.wait()
        child = supervisor.spawn("wait")
        await until(child, events.ToolUpdated, lambda event: "up" in event.preview)
        child.cancel()
    assert tracing.tree() == [
        "invoke_agent !nonzero_exit",
        "  chat scripted-1 !nonzero_exit",
        "invoke_agent !cancelled",
        "  chat scripted-1",
        "  execute_tool bash !tool_error",
    ]


async def test_a_detached_child_is_traced_while_it_is_followed(pi, tracing, orphanage):
    script = {"task": [bash("true"), Reply("done", delay=0.2)], "hang": HANG}
    async with pi.open(script, store="s.db") as (supervisor, _):
        result = await supervisor.run(Task("task", context=Persistent("a"), on_shutdown="detach"))
        left = supervisor.spawn(Task("hang", context=Persistent("b"), on_shutdown="detach"))
        await until(left, events.TextDelta)
        supervisor.shutdown()
        await left.wait()
        await Store("s.db").cancel(left.id)
    await trio.to_thread.run_sync(wait_for_orphans)
    calls = ["  chat scripted-1", "  execute_tool bash", "  chat scripted-1"]
    assert tracing.tree() == ["invoke_agent", *calls, "invoke_agent"]
    assert seconds(tracing.named("chat")[-1]) >= 0.2
    assert tracing.total("gen_ai.usage.input_tokens") == result.usage.input_tokens
    assert tracing.spans[-1].attributes["nursery_agents.stop_reason"] == "detached"


async def test_a_timeout_a_retry_and_a_cancellation_in_the_queue(tracing, autojump_clock):
    runner = ScriptedRunner({"task": HANG})
    async with open_supervisor(runner=runner, max_concurrency=1) as supervisor:
        retries = Retries(1, on=["idle_timeout"])
        supervisor.spawn(Task("task", timeouts=Timeouts(idle=5), retries=retries))
        supervisor.spawn("queued").cancel()
    assert tracing.tree() == [
        "invoke_agent !idle_timeout",
        "  chat scripted-1 !idle_timeout",
        "  chat scripted-1 !idle_timeout",
        "invoke_agent !cancelled",
    ]
    assert tracing.spans[0].attributes["nursery_agents.attempts"] == 2


async def test_a_wait_for_the_provider_is_in_no_calls_span(tracing, autojump_clock):
    runner = ScriptedRunner({"task": HttpError(429, headers={"Retry-After": "3000"})})
    async with open_supervisor(runner=runner, provider_wait=10_000) as supervisor:
        child = supervisor.spawn("task")
        await until(child, events.Activity, lambda event: event.name == "waiting_for_provider")
        assert tracing.started == len(tracing.spans) + 1
        child.cancel()
    assert tracing.tree() == ["invoke_agent !cancelled", "  chat scripted-1 !rate_limit"]


async def test_callbacks_and_their_subagents_are_under_the_right_spans(tracing):
    async def approve(request):
        with tracing.span("approve"):
            return True

    async def ask(question: str) -> str:
        """Ask another agent."""
        with tracing.span(question):
            return (await supervisor.run("sub")).value

    async def verify(work):
        await supervisor.run("sub")

    calls = [Call("ask", {"question": "one"}), Call("ask", {"question": "two"})]
    runner = ScriptedRunner({"task": [Reply(calls=calls), "done"], "sub": "fine"})
    async with open_supervisor(runner=runner) as supervisor:
        await supervisor.run(Task("task", tools=[ask], approve=approve, verify=verify))
    agent = ["invoke_agent", "  chat scripted-1"]

    def call(name):
        return ["  execute_tool ask", "    approve", f"    {name}", *(" " * 6 + x for x in agent)]

    checked = ["  chat scripted-1", *("  " + line for line in agent)]
    assert tracing.tree() == [*agent, *call("one"), *call("two"), *checked]


async def test_a_maps_children_are_under_the_span_of_its_block_unless_resumed(tracing):
    tasks = ["a", "b", "c"]
    async with open_supervisor(runner=ScriptedRunner(lambda _: "ok"), store="s.db") as supervisor:
        for name in ["first", "again"]:
            with tracing.span(name):
                async with supervisor.map(tasks, limit=1, batch="night", resume=True) as results:
                    with tracing.span("reading"):
                        assert len([result async for result in results]) == 3
    first, again = tracing.below(None)
    groups = [span.attributes.get("nursery_agents.group") for span in tracing.below(first)]
    assert groups == [None, "night", "night", "night"]
    assert tracing.tree(again) == ["reading"]


async def run_private_task():
    async def complain(work):
        return "private complaint"

    script = {
        f"private prompt {SECRET}": [
            HttpError(500, f"private refusal {SECRET}"),
            Call("read", {"path": f"private path {SECRET}"}, output=f"private file {SECRET}"),
            Call("bash", output=f"private failure {SECRET}", is_error=True),
            f"private answer {SECRET} \udc80",
            HttpError(400, f"private error {SECRET}"),
        ]
    }
    task = Task(
        *script,
        system_prompt=f"private rules {SECRET}",
        env={"MY_API_KEY": SECRET},
        key=SECRET,
        metadata={"private": 1},
        verify=complain,
        verify_tries=2,
    )
    assert (await run(script, task)).stop_reason == "model_error"


async def test_no_text_is_recorded_by_default(tracing, autojump_clock):
    await run_private_task()
    assert len(tracing.spans) == 8
    assert "private" not in tracing.text
    assert SECRET not in tracing.text


async def test_content_is_masked_and_in_the_conventions_shapes(tracing, autojump_clock):
    otel.instrument(tracing.provider, capture_content=True)
    await run_private_task()
    assert len(tracing.spans) == 8
    assert SECRET not in tracing.text
    texts = "prompt rules refusal path file failure answer complaint error"
    for what in texts.split():
        assert f"private {what}" in tracing.text
    chats = [span.attributes for span in tracing.named("chat")]
    inputs = [json.loads(each["gen_ai.input.messages"].encode()) for each in chats]
    outputs = [json.loads(each["gen_ai.output.messages"].encode()) for each in chats]
    roles = [[message["role"] for message in each] for each in inputs]
    assert roles == [["user"], ["user"], ["tool"], ["tool"], ["user"]]
    [call], [response] = outputs[1][0]["parts"], inputs[2][0]["parts"]
    assert (call["type"], call["name"], call["id"]) == ("tool_call", "read", response["id"])
    assert outputs[3][0]["parts"][0]["content"].endswith("\udc80")


async def test_every_token_is_counted_once_with_the_cache_in_the_input(tracing):
    usage = Usage(input_tokens=1, cache_read_tokens=2, cache_write_tokens=4, output_tokens=8)

    def edit(report):
        if isinstance(report, events.ToolStarted):
            yield events.Spent(child_id=report.child_id, usage=usage, purpose="cache_warm")
        if isinstance(report, events.MessageEnded) and report.role == "toolResult":
            yield attrs.evolve(report, usage=usage)
            yield Paused("xai/grok", lambda: None)
            yield events.Compacted(child_id=report.child_id, usage=usage)
        else:
            yield report

    async with open_supervisor(runner=Edited({"task": [bash("ls"), "ok"]}, edit)) as supervisor:
        result = await supervisor.run(Task("task", model=Model("xai/grok", temperature=0.5)))
    chats = [span.attributes for span in tracing.named("chat grok")]
    purposes = [each.get("nursery_agents.purpose") for each in chats]
    assert purposes == [None, "cache_warm", "toolResult", "compaction", None]
    assert {each["gen_ai.provider.name"] for each in chats} == {"x_ai"}
    assert chats[0]["gen_ai.request.temperature"] == 0.5
    assert tracing.total("gen_ai.usage.cache_read.input_tokens") == 6
    assert tracing.total("gen_ai.usage.cache_creation.input_tokens") == 12
    assert tracing.total("gen_ai.usage.input_tokens") == 221 == result.usage.total_tokens - 64


@pytest.mark.parametrize("method", ["on_start", "on_end"])
async def test_a_failing_processor_breaks_no_child(method, caplog):
    class PrivateError(Exception):
        pass

    failures = []

    def fail(*args, **kwargs):
        failures.append(None)
        raise PrivateError("private")

    # The SDK catches the errors of a processor that is added, but not of the provider's main one.
    processor = type("Failing", (SpanProcessor,), {method: fail})()
    otel.instrument(TracerProvider(active_span_processor=processor, shutdown_on_exit=False))
    try:
        script = {"task": [subagent("sub"), "done"], "sub": "ok"}
        result = await run(script, Task("task", delegate=True))
    finally:
        otel.uninstrument()
    assert (result.value, result.usage.turns, len(failures)) == ("done", 3, 6)
    assert caplog.messages == ["tracing has raised PrivateError, so spans may be missing"]


async def test_a_second_call_doubles_nothing_and_tracing_can_be_turned_off(tracing):
    otel.instrument(tracing.provider)
    async with open_supervisor(runner=ScriptedRunner({"task": "ok"})) as supervisor:
        supervisor.spawn("task")
        otel.uninstrument()
        supervisor.spawn("task")
    assert tracing.tree() == ["invoke_agent", "  chat scripted-1"]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="must be a TracerProvider"):
        otel.instrument(InMemorySpanExporter())
    with pytest.raises(TypeError, match="capture_content"):
        otel.instrument(capture_content="no")


def test_without_the_extra_all_else_works_and_instrument_says_what_to_install():
    source = """
import sys, trio
sys.modules["opentelemetry"] = None
from nursery_agents import *
from nursery_agents.testing import ScriptedRunner
async def main():
    async with open_supervisor(runner=ScriptedRunner({"task": "ok"})) as supervisor:
        print((await supervisor.run("task")).value)
trio.run(main)
otel.uninstrument()
otel.instrument()
"""
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout == "ok\n"
    assert done.stderr.endswith("pip install 'nursery-agents[otel]'\n")


async def test_an_agent_that_speaks_acp_has_the_same_spans(tracing):
    script = {"task": [bash("true"), "done"]}
    async with open_scripted_model(script) as model:
        runner = SubprocessRunner(harnesses={"mine": STAND_IN_COMMAND}, env=variables_for(model))
        async with open_supervisor(runner=runner) as supervisor:
            (await supervisor.run(Task("task", harness="mine"))).check()
    below = ["chat scripted-1", "execute_tool bash", "chat scripted-1"]
    assert tracing.tree() == ["invoke_agent", *(f"  {name}" for name in below)]
    assert tracing.spans[0].attributes["nursery_agents.harness"] == "mine"
    assert tracing.total("gen_ai.usage.input_tokens") == 200
