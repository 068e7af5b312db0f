"""A task as Pi's arguments, environment and temporary files. All of this may block."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Final

import attrs

from .._task import Task
from .explain import CORE_TOOLS
from .locate import CannotStartError, find_pi

_EXTENSION: Final = Path(__file__).with_name("extension.mjs")
# Pi keeps these in TMPDIR, and boots markedly slower without them.
_CACHES: Final = ("node-compile-cache", "jiti")
_MODEL_FLAGS: Final = frozenset({"--model", "--models", "--provider", "--agent-dir"})
_MODEL_SETTINGS: Final = frozenset({"defaultProvider", "defaultModel", "enabledModels"})


@attrs.frozen(kw_only=True)
class PiOptions:
    """What a runner sets for all of its children."""

    command: tuple[str, ...] | None
    args: tuple[str, ...]
    env: Mapping[str, str | None] = attrs.field(repr=False)
    max_line_bytes: int
    allow_stray_lines: bool


@attrs.frozen
class Invocation:
    argv: list[str]
    cwd: str
    env: dict[str, str] = attrs.field(repr=False)


def _share_caches(scratch: str, root: str) -> None:
    for name in _CACHES:
        shared = Path(root, name)
        with suppress(OSError):
            shared.mkdir(exist_ok=True)
            if shared.stat().st_uid == os.getuid():  # Code is loaded from it.
                Path(scratch, name).symlink_to(shared)


def prepare(task: Task[object], options: PiOptions, scratch: str, temp_root: str) -> Invocation:
    """`scratch` becomes the child's TMPDIR, since Pi leaves the logs of long commands in its own.

    Its caches stay in `temp_root`, where a plain Pi would have them.
    """
    assert task.cwd is not None
    if not task.cwd.is_dir():
        raise CannotStartError(f"no such working folder: {task.cwd}")
    _share_caches(scratch, temp_root)
    layers = {**os.environ, "PI_OFFLINE": "1", **options.env, "TMPDIR": scratch, **task.env}
    env = {name: value for name, value in layers.items() if value is not None}

    argv = [*find_pi(options.command).command, "--mode", "rpc", "--no-session", *options.args]
    if model := task.model or _default_model(argv, env, task.cwd):
        argv += ["--model", model]
    if task.thinking:
        argv += ["--thinking", task.thinking]

    other_tools = [name for name in task.tools or () if name not in CORE_TOOLS]
    if task.tools is not None:
        # Unless some entry has this prefix, Pi leaves all MCP tools within other tools' reach.
        allowed = [*task.tools, "mcp__"] if other_tools else task.tools
        argv += ["--tools", ",".join(allowed)] if allowed else ["--no-tools"]

    if other_tools or task.system_prompt:
        # MCP servers connect in the background, so their tools cannot be checked in time.
        checked = [name for name in other_tools if not name.startswith("mcp__")]
        brief = Path(scratch, "task.json")
        brief.write_text(json.dumps({"tools": checked, "systemPrompt": task.system_prompt}))
        argv += ["--extension", str(_EXTENSION), "--nursery-agents-task", str(brief)]
    return Invocation(argv, str(task.cwd), env)


def _default_model(argv: Sequence[str], env: Mapping[str, str], cwd: Path) -> str | None:
    """The user's default model, where nothing else has a say.

    A Pi that finds `settings.json` locked by another only warns, and picks some other model.
    """
    project = _read_settings(cwd / ".pi")
    if not _MODEL_FLAGS.isdisjoint(argv) or not _MODEL_SETTINGS.isdisjoint(project):
        return None
    folder = env.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"
    if folder.startswith("~/") and "HOME" in env:
        folder = env["HOME"] + folder[1:]
    settings = _read_settings(cwd / os.path.expanduser(folder))
    provider, model = settings.get("defaultProvider"), settings.get("defaultModel")
    return (
        f"{provider}/{model}" if provider and model and not settings.get("enabledModels") else None
    )


def _read_settings(folder: Path) -> dict[str, Any]:
    try:
        settings = json.loads((folder / "settings.json").read_bytes())
    except (OSError, ValueError):
        return {}  # It is Pi's file, and Pi warns if it is broken.
    return settings if isinstance(settings, dict) else {}
