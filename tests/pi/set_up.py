"""Pi's files, as the tests of a child's start need them."""

import json
import os
from functools import partial
from pathlib import Path

import pytest

from nursery_agents.runners import SdkRunner, SubprocessRunner

ON_BOTH = pytest.mark.parametrize("kind", [SubprocessRunner, SdkRunner], ids=["process", "host"])
WITH_EXTENSIONS = pytest.mark.parametrize(
    "kind", [SubprocessRunner, partial(SdkRunner, share_extensions=True)], ids=["process", "host"]
)
GUARD = 'export default (pi) => pi.on("tool_call", () => ({ block: true, reason: "blocked" }));'


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    write(path, content)


def set_models(model, *models):
    """Replace the scripted provider's models. Each is an id or a whole entry."""
    entries = [{"id": each} if isinstance(each, str) else each for each in models]
    file = model.agent_dir / "models.json"
    edit_json(file, lambda content: content["providers"]["scripted"].update(models=entries))


def trust(model, folder, decision=True):
    write(model.agent_dir / "trust.json", {str(Path(folder).resolve()): decision})


def install_guard(folder, version="1.0.0"):
    """Put the package `guard` where Pi installs those of the settings in `folder`."""
    package = Path(folder, "npm/node_modules/guard")
    manifest = {"name": "guard", "version": version, "pi": {"extensions": ["guard.js"]}}
    write(package / "package.json", manifest)
    write(package / "guard.js", GUARD)


def hold_lock(file):
    (lock := Path(f"{file}.lock")).mkdir()
    os.utime(lock, (2**32, 2**32))  # Or it goes stale during a slow boot.
    return lock


def assert_refused(result, words, reason="spawn_error"):
    assert (result.stop_reason, result.usage.cost) == (reason, 0), result.error
    assert words in result.error
