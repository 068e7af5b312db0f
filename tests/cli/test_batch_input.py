"""Where a batch's rows and prompt come from, and how much of them a pilot runs."""

import gzip
import json
import os
import sys
from pathlib import Path

import pytest

from nursery_agents import Task, Worktree
from nursery_agents.store import Store
from nursery_agents.store._batches import read_launches
from nursery_agents.testing import HttpError
from tests.command_line import cli, results
from tests.support import bash

BATCH = ("batch", "t.csv", "--prompt", "Do {n}", "-j1", "-o", "out")


def echo(request):
    return request.prompt


def save(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def read(name):
    return Path(name).read_text()


def output_ids():
    return {line["input"]["n"]: line["id"] for line in results(read("out"))}


def old_outputs():
    return [path.name for path in Path().glob("out.old-*")]


async def planned(*flags, stdin=b""):
    """Return the prompts of a dry run, and what it said."""
    code, out, err = await cli("batch", "--dry-run", *flags, stdin=stdin)
    assert code == 0, err
    return [line["prompt"] for line in results(out)], err


async def refusal(*flags, stdin=b""):
    code, _, err = await cli("batch", "--dry-run", *flags, stdin=stdin)
    assert code == 2, err
    return err


async def test_a_prompt_file_gives_one_task_however_it_is_saved(scripted):
    text = "  Fix {n}.\n\nKeep {{é}}."
    forms = [text, f"{text}\n", "\ufeff" + f"\n{text}\n\n".replace("\n", "\r\n")]
    async with scripted(echo) as served:
        await cli("batch", "--prompt", text, stdin=b"1")
        for form in forms:
            save("p.md", form)
            code, out, err = await cli("batch", "--prompt-file", "p.md", "--resume", stdin=b"1")
            assert (code, results(out)[0]["resumed"]) == (0, True), err
        await cli("run", "--prompt-file", "p.md")
    assert [request.prompt for request in served.requests] == ["  Fix 1.\n\nKeep {é}.", text]


@pytest.mark.parametrize(
    ("data", "more", "words"),
    [
        (b"\xef\xbb\xbf\r\n", [], "p.md is empty"),
        ("é {n}".encode("cp1252"), [], "not UTF-8"),
        ("{n}".encode("utf-16-le"), [], "not text in UTF-8"),
        (b"{n}", ["--prompt", "{n}"], "not both"),
        (None, [], "p.md: No such file"),
    ],
)
async def test_a_bad_prompt_file_is_refused(data, more, words):
    if data is not None:
        save("p.md", data)
    assert words in await refusal("--prompt-file", "p.md", *more, stdin=b"1")


FILES = ["a.py", "a_test.py", "gen/b.py", "src/c_test.py", "src/gen/d.py", "src/general.py"]
GLOB = ("--glob", "**/*.py", "--prompt", "{path}")


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("*_test.py", ["a_test.py", "src/c_test.py"]),
        ("gen", ["gen/b.py", "src/gen/d.py"]),
        ("./gen/", ["gen/b.py"]),
        ("src/gen", ["src/gen/d.py"]),
        ("src/*.py", ["src/c_test.py", "src/general.py"]),
        ("**/gen/**", ["gen/b.py", "src/gen/d.py"]),
        ("{cwd}/gen", ["gen/b.py"]),
    ],
)
async def test_exclude_leaves_out_files_and_folders(pattern, left_out):
    for name in FILES:
        save(name)
    pattern = pattern.format(cwd=Path.cwd())
    prompts, err = await planned(*GLOB, "--exclude", pattern, "--exclude", "typo", "-q")
    assert prompts == [name for name in FILES if name not in left_out]
    assert err == "note: --exclude 'typo' matches no file of --glob\n"


async def test_exclude_must_leave_something_of_a_glob():
    save("a.py")
    assert "left out by --exclude" in await refusal(*GLOB, "--exclude", "*.py")
    assert "goes with --glob" in await refusal("--exclude", "a", stdin=b"a")


@pytest.mark.skipif(sys.platform != "linux", reason="macOS has only names in UTF-8")
async def test_a_file_name_that_is_not_utf8_is_named_and_refused():
    save("a.py")
    save(os.fsdecode(b"caf\xe9.py"))
    assert "not UTF-8: caf\\xe9.py" in await refusal(*GLOB)
    assert (await planned(*GLOB, "--exclude", "caf?.py"))[0] == ["a.py"]


async def test_a_resume_does_not_take_its_output_for_a_row(scripted):
    save("a.csv")
    command = ("batch", "--glob", "*.csv", "--prompt", "{path}", "-o", "out.csv", "--resume")
    async with scripted(echo) as served:
        codes = [(await cli(*command))[0] for _ in range(2)]
    assert (codes, len(served.requests)) == ([0, 0], 1)


@pytest.fixture
def six_rows():
    save("t.csv", "n\n1\n2\n3\n4\n5\n6\n")


@pytest.mark.usefixtures("six_rows")
@pytest.mark.parametrize("order", [[], ["--ordered"]])
async def test_a_resume_extends_a_pilot_and_pays_for_no_row_twice(scripted, order):
    async with scripted(echo) as served:
        code, _, err = await cli(*BATCH, *order, "--first", "2")
        assert (code, sorted(output_ids())) == (0, ["1", "2"])
        assert "--resume, and without --first" in err.splitlines()[-1]
        assert "spared 2 of the unfinished batch" in (await cli("prune"))[1]
        await cli(*BATCH, *order, "--first", "4", "--resume")
        before = output_ids()
        assert (await cli(*BATCH, *order, "--first", "1", "--resume"))[0] == 0
        assert (output_ids(), len(before)) == (before, 4)
        [launch] = (await Store()._read(read_launches)).values()
        assert (launch["rows"], launch["unused"]) == (6, [])
        code, _, err = await cli(*BATCH, *order, "--resume")
        assert (code, "--first" in err, len(output_ids())) == (0, False, 6)
        await cli(*BATCH, *order, "--first", "1", "--resume")
    assert [request.prompt for request in served.requests] == [f"Do {n}" for n in range(1, 7)]
    assert ((await cli("prune"))[1], old_outputs()) == ("removed 6 record(s)\n", [])


@pytest.mark.usefixtures("six_rows")
async def test_a_pilot_keeps_the_later_rows_that_failed_or_were_stopped(scripted):
    def script(request):
        if request.prompt == "Do 4":
            return bash("true")
        return HttpError(400) if request.prompt in ("Do 1", "Do 3") else "ok"

    async with scripted(script) as served:
        await cli(*BATCH, "--max-turns", "4")
        before = output_ids()
        assert '"stop_reason": "budget_exceeded"' in read("out")
        served.requests.clear()
        code, _, _ = await cli(*BATCH, "--retry-failed", "--first", "2")
    assert (code, [request.prompt for request in served.requests]) == (1, ["Do 1"])
    assert {**output_ids(), "1": before["1"]} == before
    assert "unfinished batch" in (await cli("prune"))[1]


@pytest.mark.usefixtures("six_rows")
async def test_a_pilot_of_a_new_prompt_keeps_the_old_output_apart(scripted):
    reworded = [word.replace("Do", "Redo") for word in (*BATCH, "--resume", "--first", "2")]
    async with scripted(echo):
        await cli(*BATCH)
        before = read("out")
        assert "so 2 completed row(s)" in (await cli(*reworded))[2]
        await cli(*reworded, "--changed", "rerun")
    assert sorted(line["output"] for line in results(read("out"))) == ["Redo 1", "Redo 2"]
    assert [*map(read, old_outputs())] == [before]


async def test_a_pilot_checks_the_whole_input():
    assert (await planned("--first", "1", stdin=b"a\nb"))[0] == ["a"]
    assert "row 2" in await refusal("--first", "1", stdin=b'{"prompt": "a"}\n{"prompt": ""}')
    assert "at least 1" in await refusal("--first", "0", stdin=b"a")


async def test_columns_with_one_title_are_all_kept():
    stdin = b"Summary,Labels,Labels,Labels,Id,ID\nCrash,ui,,db,1,2\n"
    _, out, _ = await cli("batch", "--dry-run", "--prompt", "{summary}", stdin=stdin)
    labels = {"Labels 1": "ui", "Labels 2": "", "Labels 3": "db"}
    assert json.loads(out)["input"] == {"Summary": "Crash", **labels, "Id": "1", "ID": "2"}
    prompts, err = await planned("--prompt", "{labels}; {labels 3}", stdin=stdin)
    assert (prompts, "output: Summary, Id, ID\n" in err) == (["ui, db; db"], True)
    assert "both 'Id' and 'ID'" in await refusal("--prompt", "{id}", stdin=stdin)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("prompt,prompt\na,b", "'prompt' twice"),
        ("prompt,Prompt\na,b", "both 'prompt' and 'Prompt'"),
        ("prompt,tools,tools\na,read,bash", "'tools' twice"),
        ("prompt,verify,verify\na,true,true", "a row cannot set this"),
    ],
)
async def test_a_column_that_sets_a_field_must_be_the_only_one(text, words):
    assert words in await refusal(stdin=text.encode())


@pytest.mark.parametrize(
    ("last", "words"),
    [
        ("Total,,3", "a row of totals"),
        ("Grand total:,,3", "a row of totals"),
        ("```\nHope that helps", "a Markdown fence"),
        ("Totally new,,3", "write {title?}"),
    ],
)
async def test_the_hint_for_an_empty_cell_fits_its_row(last, words):
    stdin = f"id,title,hours\n1,Crash,3\n{last}\n".encode()
    assert words in (await refusal("--prompt", "Fix {title}", stdin=stdin)).splitlines()[0]


async def test_a_row_of_totals_that_fills_the_prompt_is_named():
    _, err = await planned("--prompt", "Fix {id}", "-q", stdin=b"id,title\n1,Crash\nTotal,\n")
    assert "row 3 is run as a task. The row looks like a row of totals" in err


async def test_the_hint_to_make_a_field_optional_works_for_the_only_field():
    prompts, _ = await planned("--prompt", "Fix {title?}", stdin=b"id,title\n1,\n2,it\n")
    assert prompts == ["Fix ", "Fix it"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits one argument")
@pytest.mark.usefixtures("repository")
async def test_a_cell_that_no_command_could_take_is_refused_with_the_input(scripted):
    longest = 32 * os.sysconf("SC_PAGE_SIZE") - 1
    too_long = ("é" * (longest // 2 + 1)).encode()
    for flags in (["--verify"], ["--worktree", "--setup"]):
        err = await refusal(*flags, "true {prompt}", stdin=b"a\n" + too_long)
        assert ("row 2" in err, f"this system allows {longest:,}" in err) == (True, True)
    async with scripted(lambda request: "ok"):
        code, _, err = await cli("batch", "--verify", "true {prompt}", stdin=b"a" * longest)
    assert code == 0, err


def test_the_library_refuses_a_command_that_could_not_start():
    words = ["true", *["a" * 100_000] * (os.sysconf("SC_ARG_MAX") // 100_000 + 1)]
    for make in (lambda: Task("a", verify=words), lambda: Worktree(setup=words)):
        with pytest.raises(ValueError, match="this system allows"):
            make()


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", b'"Due\ndate",n,id,input.id,=x,=x\n"a\nb",1,2,3,=4,5\n'),
        ("t.csv", b"key,n\nsame,1\nsame,1\nsame,2\n"),
        ("t.csv.gz", gzip.compress(b"Title\nn\n1\n")),
        ("t.jsonl", rb'{"n": "\ud83d", "\udc00": NaN, "x": "a\r\u0000", "": {}, "X": 1e999}'),
    ],
    ids=["odd titles", "repeated rows", "gzip", "odd JSON"],
)
async def test_a_file_that_is_accepted_can_be_resumed(scripted, name, data, output):
    save(name, data)
    command = ("batch", name, "--prompt", "Do {n}", "-o", output)
    async with scripted(lambda request: "ok") as served:
        code, _, err = await cli(*command)
        assert code == 0, err
        served.requests.clear()
        code, _, err = await cli(*command, "--resume")
    assert (code, served.requests, old_outputs()) == (0, [], []), err
