"""Runs the examples in the README and docs/, on real Pi with a scripted model."""

import os
import re
import sys
from pathlib import Path

import pytest
import trio

import nursery_agents
from nursery_agents import StopReason, batch, events, runners, store, testing
from nursery_agents.testing import Reply, open_scripted_model
from tests.docs import api_reference
from tests.support import git, submit, wait_for_orphans

ROOT = Path(__file__).parents[2]
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
AGENT_FILE = re.search(r"```markdown\n(.*?)```", PAGES[ROOT / "docs/agents.md"], re.S)[1]
EXAMPLES = [
    pytest.param(language, code, id=f"{page.name}-{number}")
    for page, text in PAGES.items()
    for number, (language, code) in enumerate(re.findall(r"```(python|sh)\n(.*?)```", text, re.S))
]


def answer(request):
    if "submit_answer" in request.tools:
        return submit(risk="low", findings=[])
    return Reply("ok", delay=1)


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
async def test_example(language, code, pi, tmp_path, orphanage):
    if code.startswith("make "):  # These would run this suite again, so CI must run them.
        targets = re.findall(r"^make (\S+)", code, re.M)
        assert set(targets) <= set((ROOT / ".ci/run").read_text().split())
        return
    (tmp_path / "src").mkdir()
    (tmp_path / "src/app.py").write_text("print('hello')\n")
    (tmp_path / "example.py").write_text(code)
    git("init", "--quiet")
    git("add", "src")
    git("-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Start")
    if language == "sh":
        argv = ["bash", "-eo", "pipefail", "-c", code]
    elif "def test_" in code:
        argv = [sys.executable, "-m", "pytest", "-o", "trio_mode=true", "example.py"]
    else:
        argv = [sys.executable, "-W", "error", "example.py"]
    async with open_scripted_model(answer) as model:
        (model.agent_dir / "agents").mkdir()
        (model.agent_dir / "agents/reviewer.md").write_text(AGENT_FILE)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {**pi.environment(model), "PATH": path}
        options = {"capture_stdout": True, "capture_stderr": True, "check": False}
        done = await trio.run_process(argv, env=env, **options)
        await trio.to_thread.run_sync(wait_for_orphans)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
    assert done.stdout or re.search(b"1 completed|^wrote ", done.stderr)


def test_the_reference_is_that_of_the_code():
    assert api_reference.render() == PAGES[api_reference.PAGE], "python -m tests.docs.api_reference"


def test_every_public_name_is_explained_in_the_manual():
    text = "".join(text for page, text in PAGES.items() if page != api_reference.PAGE)
    modules = (nursery_agents, batch, events, runners, store, testing)
    names = [name for module in modules for name in module.__all__]
    assert [name for name in [*names, *StopReason] if not re.search(rf"\b{name}\b", text)] == []


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page, text in PAGES.items()
        for target in re.findall(r"\]\((?!http)([^)#]+)", text)
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
