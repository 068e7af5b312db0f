"""The protocol's client, with no process: the test plays the agent."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nursery_agents import Task, events
from nursery_agents.acp.profile import Profile
from nursery_agents.runners import Asked, Failed, Settled, Withdrawn
from tests.harnesses.played_agent import PlayedAgent
from tests.harnesses.published_schema import check_sent

OPTIONS = [
    {"optionId": "a", "name": "", "kind": "allow_always"},
    {"optionId": "b", "name": "", "kind": "reject_once"},
    {"optionId": "c", "name": "", "kind": "allow_once"},
]
SHELL = {"toolCallId": "1", "title": "ls", "kind": "execute"}


class Peer(PlayedAgent):
    """An agent that has no profile."""

    def __init__(self, prompt="task", *, allow_stray_lines=False, **fields):
        profile = Profile(Task(prompt, harness="any", cwd=Path("/"), **fields))
        super().__init__(
            profile, "any/default", max_line_bytes=2000, allow_stray_lines=allow_stray_lines
        )

    def update(self, kind, /, session="s", **fields):
        update = {"sessionUpdate": kind, **fields}
        self.send(method="session/update", params={"sessionId": session, "update": update})

    def say(self, text, **fields):
        self.update("agent_message_chunk", content={"type": "text", "text": text}, **fields)

    def ask(self):
        params = {"sessionId": "s", "toolCall": SHELL, "options": OPTIONS}
        self.send(id="p", method="session/request_permission", params=params)

    def end(self, reason="end_turn", **more):
        [*_, prompt] = (each for each in self.sent if each.get("method") == "session/prompt")
        self.send(id=prompt["id"], result={"stopReason": reason, **more})

    def of(self, kind):
        return [report for report in self.reports if isinstance(report, kind)]

    @property
    def replies(self):
        return [each for each in self.of(events.MessageEnded) if each.role == "assistant"]


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("end_turn", "finished"),
        ("max_tokens", "token_limit"),
        ("max_turn_requests", "aborted"),
        ("cancelled", "aborted"),
        ("refusal", "model_error"),
        ("something_new", "protocol_error"),
        (None, "protocol_error"),
    ],
)
def test_only_the_end_of_a_turn_finishes(reason, expected):
    peer = Peer()
    peer.say("text")
    peer.end(reason)
    assert [each.stop_reason for each in peer.of(Settled)] == [expected]


def test_the_answer_is_the_text_after_the_last_call():
    peer = Peer()
    peer.say("Looking.")
    peer.update("tool_call", status="in_progress", **SHELL)
    peer.update("tool_call_update", toolCallId="1", status="completed")
    peer.say("another session's", session="other")
    peer.end()
    assert [reply.text for reply in peer.replies] == ["Looking.", ""]
    assert peer.of(Settled)[0].stop_reason == "empty_answer"


def test_a_call_that_stays_open_does_not_hide_later_model_calls():
    peer = Peer()
    for call, status in [("0", "in_progress"), *((n, "completed") for n in "123")]:
        peer.update("tool_call", **{**SHELL, "toolCallId": call}, status=status)
    assert sum(reply.usage.turns for reply in peer.replies) == 3
    peer.end()
    assert [end.is_error for end in peer.of(events.ToolEnded)] == [False, False, False, True]


def test_each_turn_has_its_own_share_of_the_sessions_cost():
    peer = Peer()
    for total in (0.25, 1.0):
        peer.update("usage_update", used=1, size=9, cost={"amount": total, "currency": "USD"})
        tokens = {"totalTokens": 130, "inputTokens": 110, "cachedReadTokens": 10}
        peer.end(usage={**tokens, "outputTokens": 20})
        peer.client.prompt("more")
    assert [(r.usage.cost, r.usage.input_tokens, r.usage.total_tokens) for r in peer.replies] == [
        (0.25, 100, 130),
        (0.75, 100, 130),
    ]


def test_a_permission_is_never_given_for_good():
    unasked, denied = Peer(), Peer(approve=lambda request: False)
    unasked.ask()
    denied.ask()
    [question] = denied.of(Asked)
    assert (question.name, question.arguments) == ("bash", {"command": "ls"})
    denied.questions.reply(question.id, None, "Denied.")
    chosen = [peer.sent[-1]["result"]["outcome"]["optionId"] for peer in (unasked, denied)]
    assert chosen == ["c", "b"]


def test_an_abort_cancels_the_turn_its_questions_and_its_messages():
    peer = Peer(approve=lambda request: True)
    peer.client.queue("later", is_follow_up=True)
    peer.ask()
    peer.client.abort()
    peer.ask()
    peer.say("text")
    peer.end()
    _, cancel, *answers = peer.sent
    assert cancel["method"] == "session/cancel"
    assert [each["result"] for each in answers] == [{"outcome": {"outcome": "cancelled"}}] * 2
    assert (len(peer.of(Withdrawn)), peer.client.busy) == (1, False)
    for message in peer.sent:
        check_sent(message)


def test_the_agent_gets_none_of_our_files_or_terminals():
    peer = Peer()
    peer.send(id=7, method="fs/read_text_file", params={"sessionId": "s", "path": "/etc/passwd"})
    assert peer.sent[-1]["error"]["code"] == -32601
    check_sent(peer.sent[-1])


def test_a_leading_slash_is_text_unless_commands_are_allowed():
    peers = [Peer("/clear"), Peer("/clear", allow_commands=True)]
    assert [peer.sent[0]["params"]["prompt"][0]["text"] for peer in peers] == [" /clear", "/clear"]


def test_a_prompt_over_the_limit_is_rejected():
    peer = Peer("x" * 2000)
    assert (peer.sent, peer.of(Failed)[0].stop_reason) == ([], "prompt_rejected")


@pytest.mark.parametrize(
    ("line", "words", "is_stray"),
    [
        (b"Loaded cached credentials.", "not JSON-RPC", True),
        (b"[" * 1900, "not JSON-RPC", True),
        (b'{"jsonrpc":"2.0","method":"session/upd', "not JSON-RPC", False),
        (b"x" * 2001, "longer than max_line_bytes", False),
        (b'{"jsonrpc":"2.0","id":99,"result":{}}', "no open request", False),
        (b'{"jsonrpc":"2.0","id":1,"result":{"usage":{"outputTokens":-1}}}', "an amount", False),
    ],
)
def test_a_bad_line_fails_the_child_unless_it_is_stray_and_allowed(line, words, is_stray):
    strict, lenient = Peer(), Peer(allow_stray_lines=True)
    for peer in (strict, lenient):
        peer.client.receive(line + b"\n")
    [failure] = strict.of(Failed)
    assert (failure.stop_reason, words in failure.error) == ("protocol_error", True)
    assert bool(lenient.of(Failed)) != is_stray


NAMES = ["sessionUpdate", "toolCallId", "status", "content", "text", "kind", "title", "rawInput"]
NAMES += ["rawOutput", "_meta", "cost", "amount", "usage", "stopReason", "toolCall", "options"]
WORDS = ["tool_call", "tool_call_update", "agent_message_chunk", "usage_update", "failed", "1"]
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner),
    max_leaves=6,
)
OBJECTS = st.dictionaries(st.sampled_from(NAMES), VALUES, max_size=4)


@given(st.lists(st.tuples(st.sampled_from(WORDS), OBJECTS), max_size=3), OBJECTS, OBJECTS)
def test_any_json_ends_in_a_verdict_or_a_failure(updates, request, reply):
    peer = Peer()
    for kind, fields in updates:
        peer.update(kind, **fields)
    peer.send(id="p", method="session/request_permission", params=request)
    peer.send(id=1, result=reply)
    assert peer.of(Settled | Failed)
    assert not peer.client.busy
