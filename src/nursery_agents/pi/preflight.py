"""Checks a task against Pi's files before Pi starts, and says what is left to check afterwards.

A fault that shows in the files alone is refused here. The other checks become an `Expected`, which
is compared with Pi's state, and a list for `checks.mjs`, which runs inside Pi.

The functions here may block, so call them in a thread.
"""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

from .._tools.tools import CORE_TOOLS, USUAL_TOOLS
from .._values.lifecycle import StopReason
from .._values.model import full_name
from .._values.start_errors import CannotStartError
from .._values.task import Task
from .agent_file import NamedAgent
from .expected import (
    DefaultModel,
    EnabledModels,
    Expected,
    ModelRule,
    NamedModel,
    SessionModel,
    Thinking,
    split_thinking,
)
from .project_files import take_from_checkout
from .search_programs import missing_programs
from .sessions import Session
from .settings import LockedError, Settings
from .task_skills import skill_checks

_STALE_LOCK_SECONDS: Final = 10.0  # Pi takes an older lock away from its holder.
_EXTENSION_PATTERN: Final = re.compile(r"^[!+-]|[*?]|^builtin:")
_FILE_NAME: Final = re.compile(r"\S+\.(md|txt)")
_REMOTE_SOURCE: Final = re.compile(r"(npm|git|https?|ssh):")


class Preflight(NamedTuple):
    """The outcome of the checks before one child's start.

    Attributes:
        flags: More arguments for Pi.
        checks: What `checks.mjs` must check. It is None if there is nothing to check.
        expected: What Pi's state must show before Pi gets a prompt.
    """

    flags: tuple[str, ...]
    checks: dict[str, Any] | None
    expected: Expected


def preflight(
    task: Task[object],
    agent: NamedAgent | None,
    settings: Settings,
    session: Session,
    *,
    is_subagent: bool,
) -> Preflight:
    """Make the checks that need no Pi. Raises `CannotStartError` or `OSError`."""
    filled = agent.fill(task) if agent else task
    from_checkout = take_from_checkout(settings)
    _check_set_up(settings, filled)
    model = _model_rule(filled, settings, session)
    address, needs_models_check = _look_up_model(settings, model)
    # A subagent is not refused for a tool of its parent's that it lacks. It runs without that tool.
    tools = () if is_subagent else filled.tools or ()
    is_skill = task.allow_commands and task.prompt.startswith("/skill:")
    checks = {
        "tools": [name for name in tools if name not in (*CORE_TOOLS, USUAL_TOOLS)],
        "mcpTools": [name for name in filled.tools or () if name.startswith("mcp__")],
        "programs": {}
        if is_subagent
        else missing_programs(settings, _possible_tools(filled, settings)),
        "packages": _required_packages(settings, from_checkout.packages),
        "modelsFile": needs_models_check,
        "skill": task.prompt[1:].partition(" ")[0] if is_skill else None,
        "skills": skill_checks(task, settings),
        "images": len(task.images),
    }
    files = zip(("global", "project"), settings.in_force.items(), strict=False)
    expected = Expected(
        model=model,
        thinking=_thinking(task, filled, settings, is_subagent=is_subagent),
        settings_files={
            scope: os.path.normpath(f"{folder}/settings.json")
            for scope, (folder, listed) in files
            if listed
        },
        trust_file=settings.agent_folder / "trust.json",
        address=address,
        has_own_models=needs_models_check,
    )
    return Preflight(from_checkout.flags, checks if any(checks.values()) else None, expected)


def _check_set_up(settings: Settings, task: Task[object]) -> None:
    """Raise `CannotStartError` for anything that Pi would leave out without a word."""
    for folder, listed in settings.in_force.items():
        if not settings.has_switch("--no-extensions", "-ne"):
            for entry in _texts(listed.get("extensions")):
                if not _EXTENSION_PATTERN.search(entry) and not _exists(settings, entry, folder):
                    raise CannotStartError(
                        f"the extension {entry} in {folder / 'settings.json'} does not exist"
                    )
        # If Pi cannot read one of these files, it uses the file's path as the prompt.
        for name in ("SYSTEM.md", "APPEND_SYSTEM.md") if task.instruction_files else ():
            file = f"{folder}/{name}"
            if os.access(file, os.F_OK) and not (os.path.isfile(file) and os.access(file, os.R_OK)):
                raise CannotStartError(f"{file} cannot be read")
    _check_arguments(settings)
    _check_logins(settings)
    if task.images and _blocks_images(settings):
        raise CannotStartError(
            "images.blockImages in Pi's settings would keep the images from the model",
            StopReason.PROMPT_REJECTED,
        )


def _check_arguments(settings: Settings) -> None:
    """Raise `CannotStartError` if one of the runner's arguments names a missing file."""
    for path in settings.options("--skill", "--prompt-template"):
        if not _REMOTE_SOURCE.match(path) and not _exists(settings, path, settings.cwd):
            raise CannotStartError(f"{path}, in the runner's arguments, does not exist")
    for text in settings.options("--system-prompt", "--append-system-prompt"):
        if _FILE_NAME.fullmatch(text) and not (settings.cwd / text).is_file():
            raise CannotStartError(f"there is no file {text}, so its name would be the prompt")


def _check_logins(settings: Settings) -> None:
    """Raise `CannotStartError` if Pi's logins are broken or locked.

    A Pi that cannot read its logins takes a key from the environment, which may belong to another
    account.
    """
    file = settings.agent_folder / "auth.json"
    if settings.require(file):
        with suppress(FileNotFoundError):
            if time.time() - os.stat(f"{file}.lock").st_mtime < _STALE_LOCK_SECONDS:
                raise LockedError(file)


def _blocks_images(settings: Settings) -> bool:
    blocks = False
    for listed in settings.in_force.values():
        blocks = _table(listed, "images").get("blockImages", blocks)
    return bool(blocks)


def _model_rule(task: Task[object], settings: Settings, session: Session) -> ModelRule | None:
    """Return the rule for the model that Pi must choose, or None if any model will do."""
    name = full_name(task.model) or settings.option("--model")
    if name:
        return NamedModel(name)
    if session.model is not None:
        return SessionModel(session.model.used, session.model.selected)
    default = _default_name(settings.value("defaultProvider"), settings.value("defaultModel"))
    listed = settings.option("--models")
    patterns = listed.split(",") if listed else _texts(settings.value("enabledModels"))
    if patterns:
        return EnabledModels(tuple(each.strip() for each in patterns), default)
    if default is None:
        return None
    merged = {**settings.read(settings.agent_folder), **settings.read(settings.cwd / ".pi")}
    alternative = _default_name(merged.get("defaultProvider"), merged.get("defaultModel"))
    is_passed = not session.has_history and settings.default_model() is not None
    return DefaultModel(default, is_passed, alternative)


def _default_name(provider: object, model: object) -> str | None:
    if not model:
        return None
    return f"{provider}/{model}" if provider else str(model)


def _look_up_model(
    settings: Settings, rule: ModelRule | None
) -> tuple[tuple[str, str] | None, bool]:
    """Return `Expected.address`, and whether Pi must be asked if it has loaded `models.json`.

    Pi drops a faulty file without a word, and then calls a provider at its public address.
    """
    try:
        providers = _table(settings.require(settings.agent_folder / "models.json"), "providers")
    except CannotStartError:  # Pi allows comments in this file, so only Pi can tell.
        return None, True
    name = ""
    if isinstance(rule, NamedModel | DefaultModel):
        name = split_thinking(rule.name)[0]
    elif isinstance(rule, SessionModel):
        name = rule.used
    provider, _, model_id = name.partition("/")
    if not model_id or provider != provider.lower():
        return None, bool(providers)
    entry = _table(providers, provider)
    models = entry.get("models")
    for model in models if isinstance(models, list) else ():
        if isinstance(model, dict) and model.get("id") == model_id:
            url = model.get("baseUrl") or entry.get("baseUrl")
            if isinstance(url, str) and not re.search(r"[{$!]", url):
                return (name, url), False
    return None, provider in providers


def _thinking(
    task: Task[object], filled: Task[object], settings: Settings, *, is_subagent: bool
) -> Thinking | None:
    """Return the thinking level that was asked for, if any. `filled` has the agent's values."""
    inherited = task.parent_defaults
    if filled.thinking:
        is_own = task.thinking not in (None, inherited.thinking)
        return Thinking(filled.thinking, is_required=is_own and not is_subagent)
    level = settings.option("--thinking")
    if level:
        return Thinking(level, is_required=not is_subagent)
    name = full_name(filled.model) or settings.option("--model") or ""
    _, level = split_thinking(name)
    if level:
        is_own = filled.model == task.model and name != full_name(inherited.model)
        return Thinking(level, is_required=is_own and not is_subagent, model_name=name)
    return None


def _possible_tools(task: Task[object], settings: Settings) -> set[str]:
    """Return the tools that a list may turn on. Only Pi knows which of these tools are on."""
    if task.tools is not None and USUAL_TOOLS not in task.tools:
        return set(task.tools)
    names = (settings.option("--tools", "-t") or "").split(",")
    for listed in settings.in_force.values():
        names += _texts(listed.get("defaultTools"))
    return {name.strip().removeprefix("+") for name in names}


def _required_packages(settings: Settings, in_checkout: tuple[str, ...]) -> dict[str, Any] | None:
    """Return the packages that must be installed, and what Pi needs in order to look for them."""
    user, project, *_ = [*settings.in_force.values(), {}]
    temporary = [e for e in settings.options("--extension", "-e") if _REMOTE_SOURCE.match(e)]
    if not (user.get("packages") or project.get("packages") or temporary):
        return None
    return {
        "user": user.get("packages") or [],
        "project": project.get("packages") or [],
        "temporary": temporary,
        "npmCommand": settings.value("npmCommand"),
        "checkout": str(settings.project) if settings.project != settings.real_cwd else None,
        "inCheckout": in_checkout,
    }


def _exists(settings: Settings, written: str, start: Path) -> bool:
    return written.startswith("file:") or settings.path(written.strip(), start).exists()


def _texts(setting: object) -> list[str]:
    """Return the strings in a setting that should be a list of strings."""
    return [each for each in setting if isinstance(each, str)] if isinstance(setting, list) else []


def _table(holder: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return the JSON object `holder[name]`, or an empty one if the value is anything else."""
    value = holder.get(name)
    return value if isinstance(value, dict) else {}
