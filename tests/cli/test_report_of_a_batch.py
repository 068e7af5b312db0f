"""The report on a batch that the commands themselves have run, revised and merged."""

import json
import shlex
from pathlib import Path

from tests.batch.records import data_of
from tests.command_line import cli
from tests.support import bash, obey


def obey_the_last_message(request):
    if len(request.tool_results) == len(request.user_messages):
        return "Done"
    return bash(request.user_messages[-1].removeprefix("$ "))


async def report():
    code, out, err = await cli("report", "--output", "-", "--store", "../s.db")
    assert code == 0, err
    return data_of(out), err


async def run_copied(command, **replacements):
    words = [replacements.get(word, word) for word in shlex.split(command)[1:]]
    code, out, err = await cli(*words)
    assert code == 0, err
    return out


async def test_the_commands_on_the_page_review_and_merge_the_batch(repository, scripted):
    rows = [{"key": key, "n": n} for n, key in enumerate(["it's 1", "-x"])]
    Path("../rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    batch = ["batch", "../rows.jsonl", "--prompt", "$ echo {n} > {n}.txt", "--key", "{key}"]
    options = ["--worktree", "--verify", "test -f 'a.txt'", "--name=-night", "--store", "../s.db"]
    async with scripted(obey_the_last_message):
        assert (await cli(*batch, *options))[0] == 0
        data, _ = await report()
        for commands in data["commands"]["of_children"].values():
            assert "new file" in await run_copied(commands["diff"])
        await run_copied(commands["revise"], **{"YOUR FEEDBACK": "$ echo more > more.txt"})
        await run_copied(data["commands"]["of_batch"]["merge"])
        await run_copied(data["commands"]["of_batch"]["clean"])
    data, said = await report()
    assert "(2 of 2 completed)" in said
    work = [data["work"][child["id"]] for child in data["children"] if child["role"] == "task"]
    assert [each["merged_into"] for each in work] == ["merged-night"] * 2
    assert "+more\n" in work[1]["patch"]


async def test_a_row_that_was_edited_before_a_resume_counts_once(repository, scripted):
    batch = ["batch", "rows.csv", "--prompt", "{text}", "--name", "b", "--store", "../s.db"]
    async with scripted(obey):
        for second, flags in [("two", []), ("edited", ["--resume"])]:
            Path("rows.csv").write_text(f"text\none\n{second}\n")
            assert (await cli(*batch, *flags))[0] == 0
    data, said = await report()
    assert "(2 of 2 completed)" in said
    assert len(data["children"]) == 3
