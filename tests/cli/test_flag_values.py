import pytest

from nursery_agents.cli.flag_values import parse_provider_wait
from tests.command_line import cli


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"8h": 28800, "90M": 5400, "1h30m": 5400, "30 s": 30, "45": 45, "0.5": 0.5, "0": 0}.items(),
)
def test_a_wait_has_a_unit_or_is_seconds(text, seconds):
    assert parse_provider_wait(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-1", "-1h", "1h30", "nan", "1.2.3", "9" * 400])
async def test_a_wait_that_cannot_be_read_is_refused(text):
    code, _, err = await cli("batch", f"--provider-wait={text}", stdin=b"a")
    assert (code, "--provider-wait takes a time such as 8h" in err) == (2, True), err
