"""A reader that is behind merges adjacent deltas, and reads everything else as before."""

import json
import random
from itertools import groupby

import attrs
import pytest

from nursery_agents import StopReason
from nursery_agents.events import Activity, TextDelta, ThinkingDelta
from nursery_agents.pi.deltas import BEHIND_LINES
from nursery_agents.pi.rpc import RpcClient
from nursery_agents.runners import Failed
from tests.pi.set_up import extended

HEAD = (
    b'{"type":"message_update","usage":{"output":0},'
    b'"assistantMessageEvent":{"type":"text_delta","contentIndex":0,"delta":'
)


def delta(text, head=HEAD):
    return head + json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace") + b"}}\n"


def read(*chunks, lenient=False):
    reports = []
    client = RpcClient(
        "c", lambda _: None, reports.append, max_line_bytes=1024, allow_stray_lines=lenient
    )
    for chunk in chunks:
        client.receive(chunk)
    return [attrs.evolve(r, at=0) if hasattr(r, "at") else r for r in reports]


def joined(reports):
    for kind, run in groupby(reports, type):
        if kind in (TextDelta, ThinkingDelta):
            yield kind, "".join(report.text for report in run)
        else:
            yield from run


def test_a_small_read_keeps_its_pieces():
    pieces = [str(number) for number in range(BEHIND_LINES - 1)]
    assert [event.text for event in read(b"".join(map(delta, pieces)))] == pieces


def test_a_large_read_merges_only_neighbours_of_one_kind():
    thinking = delta("hm", HEAD.replace(b"text_", b"thinking_"))
    data = thinking * 50 + delta("a") * 50 + b'{"type":"turn_start"}\n' + delta("b") * 2
    assert [(type(event), getattr(event, "text", None)) for event in read(data)] == [
        (ThinkingDelta, "hm" * 50),
        (TextDelta, "a" * 50),
        (Activity, None),
        (TextDelta, "bb"),
    ]


BROKEN = [
    HEAD + end + b"\n"
    for end in (
        b"5}}",
        b'"a"}',
        b'"a"}}}',
        b'"a\\"}}',
        b'"a","b"}}',
        b'"\\x"}}',
        b'"\t"}}',
        b'"a","delta":[]}}',
        b'"' + b"x" * 1024 + b'"}}',
    )
]


@pytest.mark.parametrize("line", BROKEN, ids=range(len(BROKEN)))
def test_a_broken_line_in_a_flood_is_a_protocol_error(line):
    before, failure, after = read(delta("a") * BEHIND_LINES + line + delta("b"))
    assert (before.text, after.text) == ("a" * BEHIND_LINES, "b")
    assert isinstance(failure, Failed)
    assert failure.stop_reason is StopReason.PROTOCOL_ERROR


TEXTS = ["", "a", '"', "\\", "\n", '"}}', "é", "🌱", "\ud83c", "\udf31", "\u2028", HEAD.decode()]
HEADS = [
    HEAD,
    HEAD.replace(b"text_", b"thinking_"),
    HEAD.replace(b"text_", b"toolcall_"),
    HEAD.replace(b'"output":0', b'"output":1'),
    HEAD.replace(b'"output":0', b'"output":'),
    HEAD.replace(b"message_update", b"other"),
    HEAD.replace(b":", b": "),
    HEAD + b'"first","delta":',
    HEAD + b'"first"},"other":{"delta":',
    b"noise" + HEAD,
]
OTHERS = [
    *BROKEN,
    HEAD + b'"\xff\xe2"}}\n',
    HEAD + b'"a"}}\r\n',
    HEAD + b"null}}\n",
    b"\n",
    b'{"type":"agent_start"}\n',
    b'{"type":"agent_settled"}\n',
]


@pytest.mark.parametrize("seed", [*range(10), *map(extended, range(10, 50))])
def test_merging_changes_neither_text_nor_order(seed):
    chance = random.Random(seed)
    lines = []
    while len(lines) < 8 * BEHIND_LINES:
        head = chance.choice([HEAD, chance.choice(HEADS)])
        lines += [delta(text, head) for text in chance.choices(TEXTS, k=chance.randrange(8))]
        lines += chance.choices(OTHERS, k=chance.randrange(2))
    data = b"".join(lines)
    lenient = seed % 2 == 0
    cut = chance.randrange(len(data))
    merged, apart = read(data[:cut], data[cut:], lenient=lenient), read(*lines, lenient=lenient)
    assert len(merged) < len(apart)
    assert list(joined(merged)) == list(joined(apart))
