"""The probe of the whole command `batch`, with shared hosts and a new store."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import work
from ..meters import stopwatch


def tasks(client, command, prompts, concurrency, watch_stalls):
    with tempfile.TemporaryDirectory() as name:
        rows, output, store = (Path(name, each) for each in ("in.jsonl", "out.jsonl", "store.db"))
        rows.write_text("".join(json.dumps({"prompt": each}) + "\n" for each in prompts))
        argv = [sys.executable, "-m", "nursery_agents", "batch", rows, "--quiet"]
        argv += [
            "--runtime",
            "sdk",
            "--jobs",
            str(concurrency),
            "--output",
            output,
            "--store",
            store,
        ]
        with stopwatch() as figures:
            subprocess.run(
                argv, env=os.environ | {"NURSERY_AGENTS_PI": shlex.join(command)}, check=True
            )
        records = [json.loads(line) for line in output.read_text().splitlines()]
    outcomes = {each["input"]["prompt"]: each["error"] or [each["output"]] for each in records}
    return figures | work.judge(prompts, outcomes)
