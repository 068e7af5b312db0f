"""Runs the examples in the README and docs/, on real Pi with a scripted model."""

import os
import re
import sys
from functools import partial
from pathlib import Path

import attrs
import pytest
import trio

from nursery_agents import StopReason
from nursery_agents.store import Store
from nursery_agents.testing import Call, open_scripted_model
from tests.exhaustive import extended_if
from tests.support import bash, git, submit, using, wait_for_orphans

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
AGENT_FILE = re.search(r"```markdown\n(.*?)```", PAGES["tasks.md"], re.S)[1]
# `make test` runs the examples that contain one of these texts, and `make test-all` runs them all.
SAMPLE = ("Review {path}", "Add type hints", "class EchoRunner", "ScriptedRunner")
# Most examples print a failed child's result and exit with 0, so the library's log is the evidence.
RUN_WITH_LOG = """\
import logging, runpy
logging.basicConfig(filename="children.log", level=logging.INFO, format="%(message)s")
runpy.run_path("example.py", run_name="__main__")
"""


@attrs.frozen
class Example:
    """One block of Python or shell code in the manual."""

    name: str
    language: str
    code: str

    @property
    def is_in_sample(self):
        return any(text in self.code for text in SAMPLE)

    @property
    def is_test(self):
        """Whether the example is a pytest test, which makes its own assertions on its children."""
        return "def test_" in self.code

    @property
    def starts_children(self):
        return re.search(r"open_supervisor|nursery-agents (run|batch)", self.code) is not None

    @property
    def uses_pi(self):
        stand_in = re.search(r"EchoRunner|ScriptedRunner|testing\.override", self.code)
        return self.starts_children and not stand_in

    @property
    def command(self):
        if self.language == "sh":
            return ["bash", "-eo", "pipefail", "-c", self.code]
        if self.is_test:
            return [
                sys.executable,
                "-m",
                "pytest",
                "-p",
                "trio",
                "-o",
                "trio_mode=true",
                "example.py",
            ]
        return [sys.executable, "-W", "error", "-c", RUN_WITH_LOG]


BLOCKS = [
    Example(f"{page}-{number}", language, code)
    for page, text in PAGES.items()
    for number, (language, code) in enumerate(re.findall(r"```(python|sh)\n(.*?)```", text, re.S))
]
MAKE_COMMANDS = [block for block in BLOCKS if block.code.startswith("make ")]
EXAMPLES = [block for block in BLOCKS if block not in MAKE_COMMANDS]


def sampled(example):
    return pytest.param(
        example, id=example.name, marks=() if example.is_in_sample else pytest.mark.extended
    )


def answer(example, request):
    if "submit_answer" in request.tools:
        return submit(risk="low", findings=[])
    if request.prompt == "Make the tests pass" and request.turn == 0:
        return Call("write", {"path": "src/app.py", "content": "print('fixed')\n"})
    if request.prompt.startswith(("Add type hints to", "Document ")) and request.turn % 2 == 0:
        return bash(f"echo '# Edit {request.turn}' >> notes-{len(request.prompt)}.txt")
    # One example steers its child, so that child keeps working until the message has come.
    is_steered = request.prompt == "Fix the failing test" and ".steer(" in example.code
    if is_steered and len(request.user_messages) == 1:
        return bash("true")
    return "ok"


def make_project():
    """Make the current folder the small git project that the examples work on."""
    Path("src").mkdir()
    Path("src/app.py").write_text("print('hello')\n")
    Path("tests").mkdir()
    Path("tests/test_app.py").write_text("def test_app():\n    pass\n")
    git("init", "--quiet")
    git("add", "src", "tests")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Start")


async def stop_reasons(example):
    """Return the stop reason of each child that the example has run."""
    if example.language == "sh":
        return [child.stop_reason for child in await Store().children()]
    ends = re.findall(r"^child (\S+): (\w+), \d+ tokens", Path("children.log").read_text(), re.M)
    return list(dict(ends).values())  # A detached child has two lines, and the later line counts.


async def check_example(example, pi_command):
    """Run an example, and assert that it succeeds and that all its children complete."""
    make_project()
    Path("example.py").write_text(example.code)
    async with open_scripted_model(partial(answer, example)) as model:
        (model.agent_dir / "agents").mkdir()
        (model.agent_dir / "agents/reviewer.md").write_text(AGENT_FILE)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {**os.environ, **model.env, **using(pi_command), "PATH": path}
        env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # Our plugins are slow to load.
        done = await trio.run_process(
            example.command, env=env, capture_stdout=True, capture_stderr=True, check=False
        )
        await trio.to_thread.run_sync(wait_for_orphans)
    output = (done.stdout + done.stderr).decode()
    assert done.returncode == 0, output
    assert done.stdout or re.search(b"[12] completed|^wrote ", done.stderr), output
    if example.starts_children and not example.is_test:
        assert set(await stop_reasons(example)) == {StopReason.FINISHED}, output


@pytest.mark.parametrize("example", [sampled(example) for example in EXAMPLES])
async def test_example(example, pi, orphanage):
    await check_example(example, pi.command)


@pytest.mark.parametrize(
    "example",
    [extended_if(each.is_in_sample, each, id=each.name) for each in EXAMPLES if each.uses_pi],
)
async def test_an_example_fails_if_pi_does_not_work(example, orphanage):
    with pytest.raises(AssertionError):
        await check_example(example, ["/bin/false"])


@pytest.mark.parametrize("block", MAKE_COMMANDS, ids=lambda block: block.name)
def test_ci_runs_the_make_commands(block):
    """These commands would run this suite again, so they are left to CI."""
    run_by_ci = set((ROOT / ".ci/run").read_text().split())
    if "test-all" in run_by_ci:
        run_by_ci.add("test")  # The Makefile has `test` as a prerequisite of `test-all`.
    assert set(re.findall(r"^make (\S+)", block.code, re.M)) <= run_by_ci
