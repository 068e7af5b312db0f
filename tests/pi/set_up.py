"""Helpers that write Pi's files, and marks that choose the runners for a test."""

import itertools
import json
import os
from functools import partial
from pathlib import Path

import pytest

from nursery_agents.runners import SdkRunner, SubprocessRunner
from tests.exhaustive import exhaustive

GUARD = 'export default (pi) => pi.on("tool_call", () => ({ block: true, reason: "blocked" }));'
PROCESS = SubprocessRunner
HOST = SdkRunner
HOST_WITH_EXTENSIONS = partial(SdkRunner, share_extensions=True)


def extended(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.extended)


OTHER_RUNNERS_MARKS = itertools.cycle([extended, exhaustive])


def on_both(*, sample, host=HOST, other=None):
    """Run a test on both runners, as `kind`. `make test` runs it only on the runner `sample`.

    A host is the cheaper sample for a test with several children. A process is the cheaper sample
    for a task that is refused before Pi starts. `make test-all` runs every second test on the other
    runner too, and leaves the rest to `make test-exhaustive`.
    """
    other = other or next(OTHER_RUNNERS_MARKS)
    kinds = {PROCESS: PROCESS, HOST: host}
    cases = [kind if base is sample else other(kind) for base, kind in kinds.items()]
    return pytest.mark.parametrize("kind", cases, ids=["process", "host"])


def on_either(*, sample, host=HOST):
    """As `on_both`, for code that the runners share. The other runner's case is exhaustive."""
    return on_both(sample=sample, host=host, other=exhaustive)


def table_on_both(names, rows, *, host=HOST):
    """Run each row on both runners. The runners take turns, and each other case is exhaustive."""
    cases = []
    for number, row in enumerate(rows):
        values = row if len(names) > 1 else [row]
        if number % 2 == 0:
            cases += [(PROCESS, *values), exhaustive(host, *values)]
        else:
            cases += [exhaustive(PROCESS, *values), (host, *values)]
    ids = [f"{number}-{kind}" for number in range(len(rows)) for kind in ("process", "host")]
    return pytest.mark.parametrize(("kind", *names), cases, ids=ids)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    write(path, content)


def set_models(model, *models):
    """Replace the scripted provider's models. Each is a whole entry or an id.

    An id that the provider has already keeps its entry.
    """

    def replace(content):
        provider = content["providers"]["scripted"]
        old = {entry["id"]: entry for entry in provider["models"]}
        provider["models"] = [
            old.get(each, {"id": each}) if isinstance(each, str) else each for each in models
        ]

    edit_json(model.agent_dir / "models.json", replace)


def set_settings(file, **values):
    edit_json(file, lambda settings: settings.update(values))


def trust(model, folder, decision=True):
    write(model.agent_dir / "trust.json", {str(Path(folder).resolve()): decision})


def install_guard(folder, version="1.0.0"):
    """Put the package `guard` where Pi installs those of the settings in `folder`."""
    package = Path(folder, "npm/node_modules/guard")
    manifest = {"name": "guard", "version": version, "pi": {"extensions": ["guard.js"]}}
    write(package / "package.json", manifest)
    write(package / "guard.js", GUARD)


def hold_lock(file):
    lock = Path(f"{file}.lock")
    lock.mkdir()
    os.utime(lock, (2**32, 2**32))  # Otherwise the lock would go stale during a slow boot.
    return lock


def assert_refused(result, words, reason="spawn_error"):
    assert (result.stop_reason, result.usage.cost) == (reason, 0), result.error
    assert words in result.error
