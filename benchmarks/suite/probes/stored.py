"""The probes of the commands that read a finished batch, which run with any commit's library."""

import hashlib
import json
import os
import re
import secrets
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from .. import stand_ins, work
from ..meters import stopwatch

_ANSWER = "".join(work.words(240))  # About 1 KB.
_PROMPT = "Sum up this ticket: {text}"
_SECONDS_APART = 0.5
_TIME = re.compile(r"\b\d{10}\.\d+")
_TABLES = ("children", "tasks", "identities", "results", "events")  # A commit may lack some.


def _row(index):
    return {"id": f"ticket-{index}", "text": f"Order {index} came late, and its box was open."}


def _write_input(folder, rows):
    (folder / "in.jsonl").write_text("".join(f"{json.dumps(_row(n))}\n" for n in range(rows)))


def _run(folder, *words):
    """Run a command on the folder's store, and return the command's figures."""
    argv = [sys.executable, "-m", "nursery_agents", *words, "--store", "store.db"]
    env = os.environ | {"NURSERY_AGENTS_PI": shlex.quote(str(folder / "pi"))}
    with (
        stopwatch() as figures,
        subprocess.Popen(argv, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as process,
    ):
        said = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{words[0]} failed: {said}")
    return figures | {"memory": usage.ru_maxrss * 1024}


def _batch(folder, *more):
    flags = ["--prompt", _PROMPT, "--key", "{id}", "--runtime", "subprocess", "-o", "out.jsonl"]
    return _run(folder, "batch", "in.jsonl", *flags, *more)


def _digest(value, digits=20):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:digits]


def _particulars(folder, index, child_id):
    """Return each text by which the records of one row differ from those of the other rows."""
    row = _row(index)
    prompt = _PROMPT.format(**row)
    return [
        child_id,
        *row.values(),
        f'"index":{index}',
        f'"index": {index}',
        _digest({"cwd": str(folder), "prompt": prompt}, 32),
        *map(_digest, [prompt, [*row.values()], {"index": index}]),
    ]


class _Pattern:
    """A text of the first row, from which the same text of a later row is made."""

    def __init__(self, text, particulars):
        text = text.replace("{", "{{").replace("}", "}}")
        for number, each in enumerate(particulars):
            text = text.replace(each, f"{{{number}}}")
        self._times = [float(each) for each in _TIME.findall(text)]
        numbers = iter(range(len(particulars), sys.maxsize))
        self._text = _TIME.sub(lambda _: f"{{{next(numbers)}}}", text)

    def fill(self, particulars, delay):
        return self._text.format(*particulars, *[time + delay for time in self._times])


def _copier(record, particulars):
    """Return a function that makes a later row's record from the first row's `record`."""
    columns = [_Pattern(each, particulars) if isinstance(each, str) else each for each in record]

    def copy(particulars, delay):
        for each in columns:
            if isinstance(each, _Pattern):
                yield each.fill(particulars, delay)
            else:
                yield each + delay if isinstance(each, float) else each

    return copy


def make(folder, rows):
    """Leave a finished batch's input, store and output in a new folder.

    One row really runs. The others are copies of its records with their own ids, texts, times and
    digests. A wrong digest would have a row run again, which `resume` counts as a failure.
    """
    folder = Path(folder).resolve()
    folder.mkdir()
    stand_ins.replaying(folder / "pi", [_ANSWER], _ANSWER)
    _write_input(folder, 1)
    _batch(folder)
    _write_input(folder, rows)
    line = (folder / "out.jsonl").read_text()
    first = _particulars(folder, 0, json.loads(line)["id"])
    output_line = _Pattern(line, first)
    with (
        closing(sqlite3.connect(folder / "store.db")) as store,
        store,
        (folder / "out.jsonl").open("a") as output,
    ):
        present = {name for (name,) in store.execute("SELECT name FROM sqlite_master")}
        copiers = []
        for table in (each for each in _TABLES if each in present):
            for record in store.execute(f"SELECT * FROM {table}").fetchall():
                if table == "children":
                    record = (None, *record[1:])  # SQLite numbers the children.
                statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(record))})"
                copiers.append((statement, _copier(record, first)))
        for index in range(1, rows):
            particulars = _particulars(folder, index, secrets.token_hex(6))
            for statement, copy in copiers:
                store.execute(statement, [*copy(particulars, index * _SECONDS_APART)])
            output.write(output_line.fill(particulars, index * _SECONDS_APART))
        if "launches" in present:
            store.execute("UPDATE launches SET launch = json_set(launch, '$.rows', ?)", [rows])
    return {}


def _judged(figures, rows, right, error):
    return figures | {"failed": rows - right, "error": error}


def resume(folder, rows):
    """Resume the batch. A row is right if the new output has the row's stored answer, in order."""
    folder = Path(folder)
    figures = _batch(folder, "--resume")
    right = 0
    with (folder / "out.jsonl").open() as output:
        for index, record in enumerate(map(json.loads, output)):
            is_whole = record["input"] == _row(index) and record["output"] == _ANSWER
            right += is_whole and record["resumed"] and record["task"]["key"] == _row(index)["id"]
    return _judged(figures, rows, right, "missing, or run again")


def report(folder, rows):
    """Write the report. A row is right if the page has the row's prompt and answer."""
    folder = Path(folder)
    figures = _run(folder, "report")
    page = (folder / "report.html").read_text()
    prompts = set(re.findall(r'"prompt":\["[^"]*Order (\d+) came late', page))
    answers = page.count(json.dumps(_ANSWER, ensure_ascii=False))
    return _judged(figures, rows, min(len(prompts), answers), "not on the page")
