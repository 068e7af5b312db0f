"""The protocol's client with no process, for tests that play the agent."""

import json

from nursery_agents.acp.client import AcpClient
from nursery_agents.acp.opening import Opened
from nursery_agents.acp.questions import Questions
from nursery_agents.runners import Paused


class PlayedAgent:
    """An agent whose session is open, and which has got its first prompt."""

    def __init__(self, profile, model, *, max_line_bytes=10_000, allow_stray_lines=False):
        self.sent = []
        self.reports = []
        self.questions = Questions(self.take)
        self.client = AcpClient(
            "child",
            profile,
            self.questions,
            lambda line: self.sent.append(json.loads(line)),
            self.take,
            max_line_bytes=max_line_bytes,
            allow_stray_lines=allow_stray_lines,
        )
        self.client.begin(open_at_once(model), profile.task.prompt, [])

    def take(self, report):
        self.reports.append(report)
        if isinstance(report, Paused):
            report.proceed()

    def send(self, **message):
        self.client.receive(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def open_at_once(model):
    yield from ()
    return Opened("s", model, None)
