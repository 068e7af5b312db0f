"""The probe of Pi's own SDK, which `bare_sdk.mjs` runs in one Node process."""

import json
import subprocess
from pathlib import Path

from .. import work
from ..meters import stopwatch


def tasks(client, command, prompts, concurrency, watch_stalls):
    node, script = command
    sdk = Path(script).resolve().with_name("index.js")
    argv = [node, Path(__file__).with_suffix(".mjs"), sdk, str(concurrency)]
    with stopwatch() as figures:
        output = subprocess.check_output(argv, input=json.dumps(prompts), text=True)
    return figures | work.judge(prompts, json.loads(output))
