"""The `doctor` command, which checks that this machine can run agents."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Final, NamedTuple

import trio

from .._values.start_errors import CannotStartError
from ..acp.install import explain_gap, find_script, installed_version
from ..acp.locate import find_harness, named_by_variables
from ..acp.profile import Profile
from ..acp.profiles import PROFILES
from ..pi.expected import HOW_TO_WIDEN, SMALLEST_WINDOW
from ..pi.explain import HOW_TO_LOG_IN
from ..pi.host.invocation import find_installation
from ..pi.locate import COMMAND_VARIABLE, FoundPi, find_pi
from ..pi.search_programs import HOW_TO_INSTALL_BY_HAND, SEARCH_PROGRAMS, SearchProgram
from ..pi.settings import Settings
from ..process.installing import node
from ..process.keeper_client import probe
from ..process.sandbox.cures import cure_for
from ..runners._auto import try_host
from .exits import FAILED, OK
from .sandbox_trial import try_sandboxes
from .terminal import Terminal
from .text import printable

_TESTED_VERSIONS: Final = ("0.82.1", "1.10.0", "1.11.0")
_LISTED_MODELS: Final = 12
_PI_TIMEOUT_SECONDS: Final = 60
_USE_MANAGED_PI: Final = (
    f"Run `nursery-agents install-pi`, which fetches Node too. If another Pi comes first, "
    f"set {COMMAND_VARIABLE} to the command that it prints."
)


class _Finding(NamedTuple):
    """One line of the output. A finding with a `cure` is something that the user must mend.

    With `is_optional`, agents run without the cure too.
    """

    subject: str
    text: str
    cure: str | None = None
    is_optional: bool = False


def doctor(*, terminal: Terminal) -> int:
    """Check containment, the sandbox, Pi, its models and other harnesses, and say how to mend."""
    healthy = True
    for subject, text, cure, is_optional in _examine():
        verdict = "ok" if cure is None else "--" if is_optional else "FIX"
        terminal.emit(printable(f"{verdict:4}{subject:8}{text}\n"))
        if cure:
            terminal.emit(printable(f"{'':12}{cure}\n"))
            healthy = healthy and is_optional
    return OK if healthy else FAILED


def _examine() -> Iterator[_Finding]:
    yield _examine_keepers()
    yield _examine_sandbox()
    yield from _examine_pi()
    yield from map(_examine_harness, dict.fromkeys([*PROFILES, *named_by_variables()]))


def _examine_pi() -> Iterator[_Finding]:
    try:
        pi = find_pi()
    except CannotStartError as error:
        yield _Finding("Pi", "not found", str(error))
        yield _examine_node("node", pi_runs=False)
        return
    program = pi.command[0]
    runtime = program if os.path.basename(program) == "node" else "node"
    where = f"from {pi.source}: {shlex.join(pi.command)}"
    try:
        version = _run_pi(pi, "--version")
    except CannotStartError as error:
        yield _Finding("Pi", f"does not run ({error}), {where}", _USE_MANAGED_PI)
        yield _examine_node(runtime, pi_runs=False)
        return
    untested = "" if version in _TESTED_VERSIONS else f" (tested: {', '.join(_TESTED_VERSIONS)})"
    yield _Finding("Pi", f"{version}{untested}, {where}")
    yield _examine_node(runtime, pi_runs=True)
    yield _examine_host(pi)
    yield from (_examine_search_program(program, pi) for program in SEARCH_PROGRAMS)
    yield from _examine_models(pi)


def _examine_harness(name: str) -> _Finding:
    """Describe a harness from its files. It is never started, since it may call home."""
    try:
        command, source = find_harness(name, {})
    except CannotStartError as error:
        return _Finding("Harness", f"{name} is not found", _as_sentence(error), is_optional=True)
    profile = PROFILES.get(name, Profile)
    package = profile.package
    script = None if package is None else find_script(package, command)
    title = name
    gap = None
    if package is not None and script is not None:
        version = installed_version(package, script)
        title += f" {version}" + (
            "" if version == package.version else f" (tested: {package.version})"
        )
        gap = explain_gap(package, script)
    text = f"{title}, from {source}: {script or command[0]}"  # An argument may be a key.
    if gap is not None:
        cure = f"{_as_sentence(gap)} Run `nursery-agents install-harness {name}`."
        return _Finding("Harness", text, cure, is_optional=True)
    keys = [each for each in profile.key_variables if os.environ.get(each, "").strip()]
    if profile.key_variables and not keys:
        cure = f"No key is set. Export {profile.key_variables[0]}, unless its settings give it one."
        return _Finding("Harness", text, cure, is_optional=True)
    return _Finding("Harness", f"{text}; {keys[0]} is set" if keys else text)


def _as_sentence(words: object) -> str:
    text = str(words)
    return f"{text[:1].upper()}{text[1:]}."


def _examine_keepers() -> _Finding:
    try:
        reach = trio.run(probe)
    except OSError as error:
        cure = "A keeper needs a writable TMPDIR, and must be able to run this Python."
        return _Finding("Keepers", f"do not start: {error}", cure)
    text = (
        "end every descendant of a child"
        if reach.adopts_orphans
        else "end what they can trace to a child (a daemon that clears its environment escapes)"
    )
    text += ", also when your program is killed"
    if not reach.watches_supervisor:
        text += ", once its forks have exited too"
    return _Finding("Keepers", text)


def _examine_sandbox() -> _Finding:
    whole, of_checkout = trio.run(try_sandboxes)
    problem = whole or of_checkout
    if problem is None:
        return _Finding("Sandbox", "confines an agent, and protects your checkout from a worktree")
    losses = (
        whole and "a task that asks for a sandbox is refused",
        of_checkout and "a worktree's task can write to your checkout",
    )
    text = f"{' and '.join(filter(None, losses))}: {problem}"
    return _Finding("Sandbox", text, f"{cure_for(problem)}.", is_optional=True)


def _examine_node(runtime: str, *, pi_runs: bool) -> _Finding:
    path = shutil.which(runtime)
    version = node.version_of(path) if path else None
    text = f"{'.'.join(map(str, version))}: {path}" if version else "not found"
    if (version or ()) >= node.MINIMUM:
        return _Finding("Node", text)
    if pi_runs:  # A wrapper or a compiled Pi brings its own Node.
        return _Finding("Node", f"{text} (older than Pi asks for, yet this Pi runs)")
    cure = f"Pi needs {node.MINIMUM_TEXT} or newer; `nursery-agents install-pi` fetches one."
    return _Finding("Node", text, cure)


def _examine_host(pi: FoundPi) -> _Finding:
    try:
        find_installation(pi.command, os.environ, shares_extensions=False)
    except (CannotStartError, OSError) as error:
        return _Finding("Host", f"not used, so each child gets a process: {error}")
    why = trio.run(try_host)
    if why is None:
        return _Finding("Host", "comes up, so children can share a process")
    cure = f"Each child gets a process, and `--runtime sdk` fails. {_USE_MANAGED_PI}"
    return _Finding("Host", " ".join(why.splitlines()), cure)


def _examine_search_program(program: SearchProgram, pi: FoundPi) -> _Finding:
    pis_own_folder = Settings(pi.command, os.environ, Path()).agent_folder / "bin"
    path = program.find([pis_own_folder])
    if path and program.works(path):
        return _Finding(program.name, path)
    problem = f"{path} is too old or broken" if path else "not found"
    text = f"{problem}, so Pi's tool {program.tool} does not work"
    cure = f"Run `nursery-agents install-pi`, or {HOW_TO_INSTALL_BY_HAND}."
    return _Finding(program.name, text, cure)


def _examine_models(pi: FoundPi) -> Iterator[_Finding]:
    try:
        rows = [line.split() for line in _run_pi(pi, "--list-models").splitlines()]
    except CannotStartError as error:
        yield _Finding("Models", str(error), "Run `nursery-agents pi --list-models` to see why.")
        return
    header = next((i for i, row in enumerate(rows) if row[:2] == ["provider", "model"]), len(rows))
    listed = [row for row in rows[header + 1 :] if row]
    usable = [row for row in listed if not _has_too_small_window(row)]
    too_small = [row for row in listed if _has_too_small_window(row)]
    if not listed:
        yield _Finding("Models", "none has credentials", HOW_TO_LOG_IN)
    if usable:
        yield _Finding("Models", f"{len(usable)} usable: {_name_models(usable)}")
    if too_small:
        text = f"{len(too_small)} with a context window too small for Pi: {_name_models(too_small)}"
        # Some providers list old models that the user cannot change, and need not use.
        yield _Finding("Models", text, None if usable else f"{HOW_TO_WIDEN}.")


def _has_too_small_window(row: list[str]) -> bool:
    """Read a row of Pi's list of models, whose third column has a size such as 512, 4.1K or 1M."""
    size = re.fullmatch(r"(\d+(?:\.\d+)?)(K?)", "".join(row[2:3]))
    return size is not None and 0 < float(size[1]) * (1000 if size[2] else 1) < SMALLEST_WINDOW


def _name_models(rows: list[list[str]]) -> str:
    more = ", ... (`nursery-agents pi --list-models`)" if len(rows) > _LISTED_MODELS else ""
    return ", ".join("/".join(row[:2]) for row in rows[:_LISTED_MODELS]) + more


def _run_pi(pi: FoundPi, flag: str) -> str:
    """Return what Pi prints for one flag. Raises `CannotStartError`."""
    try:
        done = subprocess.run(
            [*pi.command, flag],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "PI_OFFLINE": "1"},
            errors="replace",
            timeout=_PI_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotStartError(str(error)) from None
    if done.returncode:
        raise CannotStartError(f"`pi {flag}` exited with code {done.returncode}")
    return done.stdout.strip()
