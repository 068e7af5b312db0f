"""Pi's protocol, tested with bytes."""

import json
from itertools import pairwise

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents import StopReason, Usage, events
from nursery_agents._util.framing import LineSplitter, Oversized
from nursery_agents.pi.rpc import RpcClient
from nursery_agents.runners import Accepted, Failed, Settled


def line(kind, **fields):
    return json.dumps({"type": kind, **fields}, ensure_ascii=False).encode() + b"\n"


def answer(text, stop="stop", **fields):
    content = [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": text}]
    message = {"role": "assistant", "content": content, "stopReason": stop, **fields}
    return line("message_end", message=message)


ACCEPT = line("response", command="prompt", success=True)
START = line("agent_start")
SETTLE = line("agent_settled")


class Conversation:
    """A client that has sent its prompt and received `chunks`, with all that it gave out."""

    def __init__(self, *chunks, prompt="task", **options):
        self.sent = []
        self.reports = []
        self.client = RpcClient(
            "c",
            lambda data: self.sent.append(json.loads(data)),
            self.reports.append,
            **{"max_line_bytes": 1024, **options},
        )
        self.client.prompt(prompt)
        for chunk in chunks:
            self.client.receive(chunk)

    @property
    def commands(self):
        return [command["type"] for command in self.sent]

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]


def cut(data, points):
    edges = [0, *sorted(point % (len(data) + 1) for point in points), len(data)]
    return [data[start:end] for start, end in pairwise(edges)]


CUTS = st.lists(st.integers(0, 10_000), max_size=30)
PIECES = st.one_of(
    st.sampled_from([ACCEPT, START, SETTLE, b"\n", b"\r\n", b"noise", b"\xff"]),
    st.text().map(answer),
    st.just(answer("a\u2028b\u0085c 🌱")),
    st.integers(990, 1030).map(lambda size: line("agent_end", pad="x" * size)),
    st.integers(990, 1030).map(lambda size: line("other", pad="x" * size)),
)


@given(st.lists(PIECES, max_size=12).map(b"".join), CUTS, st.booleans())
def test_chunking_never_changes_what_is_parsed(data, points, lenient):
    def parse(chunks):
        reports = Conversation(*chunks, allow_stray_lines=lenient).reports
        return [attrs.evolve(r, at=0) if hasattr(r, "at") else r for r in reports]

    assert parse(cut(data, points)) == parse([data])


@given(st.lists(st.sampled_from([b"a", b"bcd", b"\n", b"\r"])).map(b"".join), CUTS)
def test_the_splitter_agrees_with_a_plain_split(data, points):
    *whole, rest = data.split(b"\n")
    lines = [*whole, rest] if len(rest) > 5 else whole
    splitter = LineSplitter(5)
    assert [item for chunk in cut(data, points) for item in splitter.feed(chunk)] == [
        item if len(item) <= 5 else Oversized(item[:5]) for item in lines
    ]


def test_a_skipped_line_is_not_kept():
    splitter = LineSplitter(1024)
    assert len([item for _ in range(100) for item in splitter.feed(b"x" * 1000)]) == 1
    assert len(splitter._pending) == 0


def test_only_agent_settled_ends_a_run_and_the_last_answer_is_judged():
    conversation = Conversation(
        ACCEPT + START + answer("", "error", errorMessage="429") + line("agent_end")
    )
    assert not conversation.of(Settled)
    conversation.client.receive(START + answer("ok") + line("agent_end") + SETTLE)
    assert conversation.of(Accepted | Settled) == [Accepted(), Settled(StopReason.FINISHED)]


def test_agent_start_counts_as_acceptance():
    assert Conversation(START).of(Accepted) == [Accepted()]


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (b"", "empty_answer"),
        (answer(" \n"), "empty_answer"),
        (answer("so f", "length"), "token_limit"),
        (answer("", "toolUse"), "finished"),
        (answer("so f", "aborted"), "aborted"),
        (answer("good") + answer("", "error"), "model_error"),
    ],
)
def test_verdicts(last, reason):
    assert Conversation(START + last + SETTLE).of(Settled)[0].stop_reason == reason


@pytest.mark.parametrize(("streaming", "settled"), [(False, ["handled"]), (True, [])])
def test_a_prompt_without_a_run_gets_one_get_state(streaming, settled):
    state = line("response", command="get_state", success=True, data={"isStreaming": streaming})
    conversation = Conversation(ACCEPT, line("other"), state, line("other"))
    assert conversation.commands == ["prompt", "get_state"]
    assert [report.stop_reason for report in conversation.of(Settled)] == settled


def test_abort_waits_for_acceptance_and_is_repeated_for_each_new_run():
    conversation = Conversation()
    conversation.client.abort()
    assert conversation.commands == ["prompt"]
    conversation.client.receive(START)
    conversation.client.receive(ACCEPT + line("agent_end") + START)
    assert conversation.commands == ["prompt", "clear_queue", "abort", "clear_queue", "abort"]


def test_a_message_that_pi_takes_after_settling_was_too_late():
    conversation = Conversation(START)
    receipt = conversation.client.queue("follow_up", "more")
    conversation.client.receive(
        SETTLE + line("response", id=receipt.id, command="follow_up", success=True)
    )
    assert (receipt.answered, receipt.in_time) == (True, False)


def test_a_message_left_in_pis_queue_is_remarked_on():
    conversation = Conversation(START + line("queue_update", steering=["a"], followUp=[]) + SETTLE)
    assert "1 queued message" in conversation.of(events.Diagnostic)[0].text


@pytest.mark.parametrize(
    "data",
    [
        b"hello\n",
        b"[1]\n",
        b'{"no":"type"}\n',
        b'{"type":[]}\n',
        b"[" * 200_000 + b"\n",
        line("message_end", message="text"),
        answer("x", usage={"input": "many"}),
        line("auto_retry_start", delayMs=float("nan")),
        line("response", command="parse", success=False),
    ],
    ids=range(9),
)
def test_what_is_no_event_is_a_protocol_error(data):
    [failed] = Conversation(data, max_line_bytes=10**6).reports
    assert failed.stop_reason == "protocol_error"
    assert len(failed.error) < 600


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "text"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "content", "usage", "cost", "role"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.sampled_from(["response", "extension_ui_request", "message_end", "tool_execution_end"]),
    st.dictionaries(st.sampled_from(["command", "method", "message", "result", "error"]), JSON),
)
def test_no_shape_of_a_known_event_stops_the_reading(kind, fields):
    assert isinstance(Conversation(START, line(kind, **fields), SETTLE).reports[-1], Settled)


def test_unknown_types_and_fields_pass_and_chatter_is_no_progress():
    chatter = line("extension_ui_request", method="setStatus") + line("entry_appended")
    conversation = Conversation(
        line("from_the_future", x=1) + chatter + answer("ok", novel={}).replace(b"\n", b"\r\n")
    )
    assert [report.type for report in conversation.reports] == ["activity", "message_ended"]


def test_noise_in_front_of_a_record_does_not_lose_the_record():
    conversation = Conversation(
        START, b"loading..." + answer("ok") + b"done\n" + SETTLE, allow_stray_lines=True
    )
    assert [event.text for event in conversation.of(events.Diagnostic)] == ["loading...", "done"]
    assert conversation.of(Settled | Failed) == [Settled(StopReason.FINISHED)]


def test_the_usage_of_tools_and_compaction_is_reported():
    usage = {"input": 1, "output": 2, "cacheRead": 3, "cacheWrite": 4, "cost": {"total": 0.5}}
    tool = line("message_end", message={"role": "toolResult", "usage": usage})
    conversation = Conversation(tool + line("compaction_end", result={"usage": usage}))
    expected = Usage(
        input_tokens=1, output_tokens=2, cache_read_tokens=3, cache_write_tokens=4, cost=0.5
    )
    assert [report.usage for report in conversation.reports] == [expected, expected]


def test_a_prompt_too_long_to_come_back_is_never_sent():
    conversation = Conversation(prompt="x" * 1000)
    assert conversation.sent == []
    assert "max_line_bytes" in conversation.of(Failed)[0].error
