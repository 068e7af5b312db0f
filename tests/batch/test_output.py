"""The layouts of a batch's output."""

import csv
from pathlib import Path

from nursery_agents.testing import HttpError
from tests.command_line import cli


async def test_the_last_column_of_a_csv_has_the_kind_of_a_providers_error(model):
    script = {"a": "A", "b": HttpError(400, "prompt is too long"), "c": HttpError(401)}
    async with model(script):
        flags = ("-j1", "--ordered", "--runtime", "sdk", "-o", "out.csv")
        await cli("batch", *flags, stdin=b"a\nb\nc\n")
    records = csv.reader(Path("out.csv").read_text().splitlines(keepends=True))
    assert [record[-1] for record in records] == ["provider_error", "", "context_overflow", "auth"]
