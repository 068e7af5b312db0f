"""Does what docs/start.md says, in the current folder, on real Pi with a scripted model.

`.ci/check-install` runs this file, with the package's URL in `SOURCE` as the page asks.
"""

import os
import re
import subprocess
from pathlib import Path

import trio

from nursery_agents.testing import Call, open_scripted_model

PAGE = Path(__file__).parents[2] / "docs/start.md"
REPOSITORY = Path("shapes")
SOLUTIONS = {"cube.py": "return side**3", "square.py": "return side**2"}
ANSWER = "The function has no body."


def write_function(name):
    edits = [{"oldText": "raise NotImplementedError", "newText": SOLUTIONS[name]}]
    return Call("edit", {"path": name, "edits": edits})


SCRIPT = {
    "What is missing in square.py?": [Call("read", {"path": "square.py"}), ANSWER],
    "Write the function in square.py": [write_function("square.py"), "Done."],
    # This agent does the work only once the page's check has failed.
    "Write the function in cube.py": ["Nothing to do.", write_function("cube.py"), "Done."],
}


async def run_page():
    """Run the page's `bash` blocks in one shell, and return what they print to stdout."""
    commands = "".join(re.findall(r"```bash\n(.*?)```", PAGE.read_text(), re.S))
    async with open_scripted_model(SCRIPT) as model:
        done = await trio.run_process(
            ["bash", "-euo", "pipefail", "-c", commands],
            env={**os.environ, **model.env},
            capture_stdout=True,
            check=False,
        )
    print(done.stdout.decode())
    done.check_returncode()
    return done.stdout.decode()


def git(*args):
    return subprocess.check_output(["git", *args], cwd=REPOSITORY, text=True)


def check_outcome(output):
    assert ANSWER in output
    for name, solution in SOLUTIONS.items():
        assert f"+    {solution}" in output, "the diff lacks a row"
        assert solution in git("show", f"finished:{name}")
        assert solution in (REPOSITORY / name).read_text()
        assert name in Path("report.html").read_text()
    assert git("log", "--format=%s", "finished").splitlines() == [
        "square.py",
        "cube.py",
        "Add two shapes",
    ]
    assert git("branch", "--format=%(refname:short)").split() == ["finished", "main"]
    assert git("status", "--porcelain") == ""
    assert Path("results.csv").read_text().count(",completed,") == len(SOLUTIONS)


if __name__ == "__main__":
    check_outcome(trio.run(run_page))
