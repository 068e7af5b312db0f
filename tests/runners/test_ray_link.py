"""Parts of the Ray runner that need no cluster: the lease, the messages, a session's copy."""

from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio

from nursery_agents import Persistent, StopReason, Task, events, open_supervisor
from nursery_agents._secrets.masker import masker_of
from nursery_agents.process.duplex import Outbox
from nursery_agents.runners import Failed, Launch, Settled, Unsaved
from nursery_agents.runners._ray import messages, packed_launch, session_copy
from nursery_agents.runners._ray.link import Link
from nursery_agents.runners._ray.node_sandbox import NodeSandbox
from nursery_agents.runners._ray.remote_run import RemoteRun
from nursery_agents.testing import Reply, ScriptedRunner

BEAT = messages.encode(messages.Beat(0))
LOSS = Failed(StopReason.NODE_LOST, "gone")


class Child:
    lost_at = None

    def lose_node(self, failure):
        self.lost_at = trio.current_time()


@pytest.fixture
async def link(nursery):
    link = Link(0, messages.Node("id", "n"), messages.Runner(b"", 30), Outbox(), lambda _: None)
    nursery.start_soon(link.run)
    link.receive(BEAT)
    return link


@pytest.mark.parametrize(
    ("news", "lost_at", "gone_at"),
    [(None, 50, 53), ({}, 25, 53), ({"has_exited": True}, 25, 28)],
)
async def test_a_lost_node_is_gone_only_once_its_lease_and_grace_are(
    link, autojump_clock, news, lost_at, gone_at
):
    child = Child()
    link.add_child("c", child)
    await trio.sleep(20)
    link.receive(BEAT)
    await trio.sleep(5)
    if news is not None:
        link.lose(LOSS, **news)
    await link.gone.wait()
    assert (child.lost_at, trio.current_time()) == (lost_at, gone_at)


async def test_old_beats_do_not_renew_a_lease_that_lapsed_while_the_loop_was_blocked(
    link, autojump_clock
):
    child = Child()
    link.add_child("c", child)
    autojump_clock.jump(100)
    assert not link.takes_children
    link.receive(BEAT * 3)
    await link.gone.wait()
    assert (child.lost_at, trio.current_time()) == (100, 100)


async def test_an_idle_node_worker_retires(link, autojump_clock):
    for _ in range(3):
        assert link.takes_children
        await trio.sleep(25)
        link.receive(BEAT)
    assert not link.takes_children
    link.lose(LOSS, has_exited=True)
    await link.gone.wait()
    assert trio.current_time() == 75


def test_a_message_may_come_in_any_pieces():
    data, decoder = messages.encode("a" * 100) + BEAT, messages.Decoder()
    got = [message for at in range(len(data)) for message in decoder.feed(data[at : at + 1])]
    assert got == ["a" * 100, messages.Beat(0)]


@pytest.mark.parametrize(
    ("before", "after", "saved"),
    [
        (None, b"new\n", b"new\n"),
        (b"a\n", b"a\nb\n", b"a\nother\nb\n"),
        (b"v1\n", b"v3\n", b"v3\n"),
    ],
)
def test_a_session_comes_back(before, after, saved, tmp_path):
    node = tmp_path / "node"
    node.mkdir()
    session = Persistent("s", tmp_path)
    if before is not None:  # Somebody else writes to it meanwhile.
        session.session_file.touch(0o600)
        session.session_file.write_bytes(before + b"other\n")
    copy = session_copy.SessionCopy(session, before, node)
    copy.context.session_file.write_bytes(after)
    session_copy.save_session(session.session_file, messages.Closed("c", *copy.changes()))
    assert session.session_file.read_bytes() == saved
    assert session.session_file.stat().st_mode & 0o777 == 0o600
    assert sorted(Path().iterdir()) == [Path("node"), Path("s.jsonl")]


async def test_a_turn_that_was_not_saved_has_not_completed():
    class Forgetful(ScriptedRunner):
        @asynccontextmanager
        async def open(self, launch):
            async with super().open(launch) as agent:
                yield agent
            launch.report(Unsaved(StopReason.NODE_LOST, "the session lacks this turn"))

    async with open_supervisor(runner=Forgetful({"task": "done"})) as supervisor:
        result = await supervisor.run(Task("task"))
    assert (result.stop_reason, result.output) == ("node_lost", "done")


async def test_a_node_that_is_behind_sheds_deltas_and_says_so():
    reports, decoder = [], messages.Decoder()

    class Supervisor(Outbox):
        def send(self, data):
            for message in decoder.feed(data):
                match message:
                    case messages.Entered():
                        remote_run.receive(messages.Call("c", 0, "start", ()))
                    case messages.Returned():
                        remote_run.receive(messages.Tell("c", "prompt", ("task",)))
                    case messages.PausedOnNode():
                        remote_run.receive(messages.Proceed("c", message.number))
                    case messages.Reported(report=report):
                        reports.append(report)
                        if isinstance(report, Settled):
                            remote_run.receive(messages.Close("c", is_cancelled=False))

    runner = ScriptedRunner({"task": Reply(["a", "b", "c"])})
    packed = packed_launch.pack(Launch("c", Task("task", cwd=Path.cwd()), print, services=None))
    remote_run = RemoteRun(
        "c", packed, masker_of(), Supervisor(), None, lambda: True, NodeSandbox((), ())
    )
    await remote_run.run(lambda: runner)
    missed = sum((Counter(r.counts) for r in reports if isinstance(r, events.Missed)), Counter())
    assert missed["text_delta"] == 3
    assert [r.text for r in reports if isinstance(r, events.MessageEnded)] == ["task", "abc"]
