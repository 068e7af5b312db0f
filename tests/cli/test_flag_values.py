import math

import pytest

from nursery_agents.cli.app import make_app
from nursery_agents.cli.flag_values import parse_seconds
from tests.command_line import cli


def test_a_time_has_a_unit_or_is_seconds():
    times = {"8h": 28800, "90M": 5400, "1h30m": 5400, "30 s": 30, "45": 45, "0.5": 0.5, "0": 0}
    times |= {"1e3": 1000, "inf": math.inf}
    assert {text: parse_seconds(text) for text in times} == times


@pytest.mark.parametrize("text", ["", "soon", "-1", "-1h", "1h30", "nan", "1.2.3", "9" * 400 + "h"])
async def test_a_time_that_cannot_be_read_is_refused(text):
    code, _, err = await cli("batch", f"--provider-wait={text}", stdin=b"a")
    assert (code, "--provider-wait: it takes seconds, or a time" in err) == (2, True), err


def test_each_timeout_and_wait_takes_a_unit():
    def parse(command):
        return make_app().parse_args(command.split())[1].arguments

    run = parse(
        "run --start-timeout 1m --idle-timeout 2m --run-timeout 3m --tool-timeout 4m "
        "--node-timeout 5m --provider-wait 6m"
    )
    timeouts = run["task_flags"].task_fields()["timeouts"]
    assert (timeouts.start, timeouts.idle, timeouts.run, timeouts.tool) == (60, 120, 180, 240)
    assert (run["ray"].node_timeout, run["limits"].provider_wait) == (300, 360)
    assert parse("merge --batch b --into i --verify v --verify-timeout 7m")["verify_timeout"] == 420
