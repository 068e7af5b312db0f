"""A batch on real Pi whose provider gets into trouble."""

import math
import os
import pty
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest
import trio

from nursery_agents.testing import HttpError
from tests.command_line import CLI, cli, results
from tests.support import bash, read_until

JOBS = 8
ROWS = [f"{number}" for number in range(200)]
BATCH = ["batch", "rows.txt", "-o", "out.jsonl", "-j", f"{JOBS}"]
NO_CREDIT = HttpError(400, "Your credit balance is too low to access the API.")


def work(request):
    return "done" if request.turn else bash(f"echo {request.prompt} >> ran")


def rate_limit(end):
    seconds = math.ceil(end - time.time())
    return HttpError(429, "Too many requests", headers={"Retry-After": f"{seconds}"})


def outage(end):
    return HttpError(503, "Service unavailable")


def usage_limit(end):
    when = datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%d at %H:%M:%S UTC")
    text = f"You have reached your specified API usage limits. You will regain access on {when}."
    return HttpError(400, text)


class Night:
    """A script that meets each spell of trouble, for some seconds, after each 90 replies."""

    def __init__(self, *spells):
        self.spells = list(spells)
        self.replies = 0
        self.refused = Counter()
        self.refusal, self.end = None, 0

    def __call__(self, request):
        if self.spells and self.replies >= 90:
            self.refusal, seconds = self.spells.pop(0)
            self.replies, self.end = 0, math.ceil(time.time() + seconds)
        if time.time() < self.end:
            self.refused[self.refusal] += 1
            return self.refusal(self.end)
        self.replies += 1
        return work(request)


def assert_each_row_has_completed_once():
    lines = results(Path("out.jsonl").read_text())
    assert [(line["state"], len(line["attempts"])) for line in lines] == [("completed", 1)] * len(
        ROWS
    )
    assert sorted(Path("ran").read_text().split()) == sorted(ROWS)


@pytest.mark.extended
async def test_a_rate_limit_an_outage_and_a_usage_limit_cost_no_row(model):
    Path("rows.txt").write_text("\n".join(ROWS))
    night = Night((rate_limit, 1), (outage, 1), (usage_limit, 3))
    async with model(night):
        code, _, err = await cli(*BATCH)
    assert code == 0, err
    assert_each_row_has_completed_once()
    assert len(night.refused) == 3
    assert max(night.refused[rate_limit], night.refused[usage_limit]) <= JOBS + 3


@pytest.mark.extended
async def test_a_batch_stops_when_the_credit_is_gone_and_a_resume_finishes_it(model):
    Path("rows.txt").write_text("\n".join(ROWS))
    night = Night((lambda end: NO_CREDIT, 1000))
    async with model(night):
        code, _, err = await cli(*BATCH)
        assert (code, night.refused.total() <= 2 * JOBS) == (1, True)
        assert err.count("scripted has no credit left. Add credit") == 1
        assert err.endswith("Then run the same command with --resume.\n")
        night.end = 0
        assert (await cli(*BATCH, "--resume"))[0] == 0
    assert_each_row_has_completed_once()


async def test_a_limit_beyond_the_allowed_wait_stops_the_batch_at_once(scripted):
    Path("rows.txt").write_text("\n".join(ROWS))
    async with scripted(lambda _: usage_limit(time.time() + 3600)) as model:
        code, _, err = await cli(*BATCH)
    assert (code, len(model.requests) <= JOBS) == (1, True)
    assert "longer than the allowed wait: usage limit, until " in err
    assert "--provider-wait 8h" in err


async def test_a_mistyped_check_stops_the_batch_unless_it_is_to_keep_going(scripted):
    Path("rows.txt").write_text("\n".join(ROWS[:30]))
    command = ["batch", "rows.txt", "-j1", "--verify", "pytset", "--verify-tries", "1"]
    async with scripted(lambda _: "done") as model:
        code, _, err = await cli(*command)
        assert (code, 10 <= len(model.requests) <= 11) == (1, True)  # One more may have begun.
        assert "pytset: not found" in err.partition("stopped: 10 tasks in a row")[2]
        _, out, _ = await cli(*command, "--keep-going")
    assert len(results(out)) == 30


async def test_a_mistyped_fallback_model_is_no_verdict_and_another_model_goes_on(model):
    night = Night((lambda end: NO_CREDIT, 1000))
    night.replies = 89
    command = ["batch", "--model", "scripted/scripted-1"]
    async with model(night):
        _, out, _ = await cli(*command, "--fallback-model", "nope/nope", stdin=b"7")
        assert results(out)[0]["stop_reason"] == "spawn_error"
        night.end = 0
        code, _, err = await cli("batch", "--model", "scripted/other", "--resume", stdin=b"7")
    assert (code, Path("ran").read_text()) == (0, "7\n"), err


async def test_a_long_wait_is_shown_holds_no_pi_and_is_resumed_after_ctrl_c(model):
    def script(request):
        return usage_limit(end) if request.turn and is_limited else work(request)

    end, is_limited = time.time() + 3600, True
    Path("rows.txt").write_text("1\n2\n")
    command = ["batch", "rows.txt", "-o", "out.jsonl", "--provider-wait", "8h"]
    command += ["--runtime", "subprocess"]
    awaited = (
        f"waiting for scripted: usage limit, until {time.strftime('%H:', time.localtime(end))}"
    )
    ours, theirs = pty.openpty()
    async with model(script), trio.lowlevel.FdStream(ours) as screen:
        env = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
        process = await trio.lowlevel.open_process([*CLI, *command], stderr=theirs, env=env)
        os.close(theirs)
        await read_until(screen, f"2 {awaited}")
        below = psutil.Process(process.pid).children(recursive=True)
        assert [each for each in below if "node" in each.exe()] == []
        assert (await cli("status"))[1].count(awaited) == 2
        process.send_signal(signal.SIGINT)
        with suppress(trio.BrokenResourceError):
            async for _ in screen:
                pass
        assert await process.wait() == 130
        is_limited = False
        assert (await cli(*command, "--resume"))[0] == 0
    assert sorted(Path("ran").read_text().split()) == ["1", "2"]


async def test_run_waits_if_it_is_allowed_to_and_says_so(model):
    night = Night((usage_limit, 1))
    night.replies = 89
    async with model(night):
        code, out, err = await cli("run", "7", "--provider-wait", "1m")
    assert (code, out, Path("ran").read_text()) == (0, "done\n", "7\n")
    assert err.count("waiting for scripted: usage limit, until ") == 1
