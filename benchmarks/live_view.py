"""Makes docs/live.png: `python -m benchmarks.live_view`, after `make test-browser`. Needs tmux.

The picture shows a real batch on real Pi, whose model is scripted.
"""

import io
import os
import random
import shlex
import sys
import tempfile
from pathlib import Path

import trio
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from benchmarks.night import MODULES, PACKAGES
from nursery_agents.testing import Call, HttpError, Reply, open_scripted_model
from tests.batch.chromium import open_chromium

PICTURE = Path(__file__).parent.parent / "docs/live.png"
COMMAND = "nursery-agents batch --glob 'src/**/*.py' --prompt 'Type {path}' --budget 20 -o out.csv"
COLUMNS = 100
SECONDS = 45  # The picture is taken this long after the start.


def script(request):
    path = request.prompt.split()[1]
    dice = random.Random(request.prompt + str(request.turn))
    if path == "src/auth/cache.py":
        return HttpError(400, "the prompt is too long")
    steps = [
        Call("read", {"path": path}),
        Call("bash", {"command": f"mypy --strict {path}"}),
        Call("write", {"path": path, "content": "count: int = 0\n"}),
        Call("bash", {"command": f"pytest -q tests/{path.split('/')[1]}"}),
    ]
    calls = steps[request.turn : request.turn + 1]
    return Reply("Done.", calls=calls, delay=dice.uniform(0.3, 1.5), input_tokens=15_000)


def make_project(folder):
    for package in PACKAGES:
        (folder / "src" / package).mkdir(parents=True)
        for module in MODULES:
            (folder / f"src/{package}/{module}.py").write_text("count = 0\n")
    (folder / "bin").mkdir()
    for name, seconds in [("mypy", 2), ("pytest", 4)]:
        (folder / "bin" / name).write_text(f"#!/bin/sh\nsleep {seconds}\n")
        (folder / "bin" / name).chmod(0o755)


async def capture(folder):
    async with open_scripted_model(script) as model:
        path = f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {**os.environ, **model.env, "PATH": path, "XDG_STATE_HOME": str(folder)}

        async def tmux(*arguments):
            argv = ["tmux", "-u", "-S", folder / "tmux", *arguments]
            return (await trio.run_process(argv, env=env, cwd=folder, capture_stdout=True)).stdout

        shell = f"echo {shlex.quote('$ ' + COMMAND)}; {COMMAND}; tmux wait-for -S ended"
        await tmux("new-session", "-d", "-x", str(COLUMNS), "-y", "24", shell + "; cat")
        await trio.sleep(SECONDS)
        screen = await tmux("capture-pane", "-e", "-p")
        await tmux("wait-for", "ended")
        await tmux("kill-session")
    return screen.decode().replace(str(folder), "~/shop").rstrip()


def draw(screen):
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(screen))
    style = "margin:0; padding:16px; width:max-content; font:14px/1.35 'DejaVu Sans Mono'"
    colours = "color:{foreground}; background:{background}"
    page_format = f'<meta charset="utf-8"><pre style="{style}; {colours}">{{code}}</pre>'
    with open_chromium() as browser:
        page = browser.new_page()
        page.set_content(
            console.export_html(theme=MONOKAI, inline_styles=True, code_format=page_format)
        )
        page.locator("pre").screenshot(path=PICTURE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        make_project(Path(name))
        draw(trio.run(capture, Path(name)))
