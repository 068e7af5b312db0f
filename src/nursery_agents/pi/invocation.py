"""Prepares a Pi process for a task: its arguments, its environment and its temporary files.

The functions here may block, so call them in a thread.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Final

import attrs

from .._secrets.model_key import variables_with_key
from .._values.ancestry import Ancestry
from .._values.nesting import variables_for_child
from .._values.task import CHILD_VARIABLE, Task, confinement_of
from .._values.worktree_env import worktree_variables
from ..process.environment import WITHHELD_VARIABLES, environment, require_folder
from ..process.sandbox import Layout, layout_for
from ..process.sandbox.inputs import refuse_links_out_of_sight
from .agent_file import NamedAgent
from .expected import Expected
from .locate import find_pi
from .mcp_config import mcp_config
from .preflight import preflight
from .sandbox.checkout_guard import open_pis_own_files
from .sandbox.fitting import Fitted, PiStart, fit_into_sandbox
from .search_programs import search_path
from .sessions import open_session
from .settings import Settings
from .task_arguments import extension_config, task_flags

_EXTENSION: Final = Path(__file__).parent / "extension" / "main.mjs"
SDK_EXTENSION: Final = _EXTENSION.with_name("sdk.ts")
# Pi keeps these caches in TMPDIR, and boots markedly slower without them.
_CACHES: Final = ("node-compile-cache", "jiti")


@attrs.frozen(kw_only=True)
class PiOptions:
    """The settings that a runner applies to the Pi of each of its children."""

    command: tuple[str, ...] | None
    args: tuple[str, ...]
    env: Mapping[str, str | None] = attrs.field(repr=False)
    max_line_bytes: int
    allow_stray_lines: bool

    @property
    def words(self) -> tuple[str, ...]:
        """The command followed by the arguments. Either may hold flags for Pi."""
        return (*(self.command or ()), *self.args)


@attrs.frozen
class Invocation:
    """A program that is ready to be started.

    Attributes:
        expected: What the Pi's state must show before it gets a prompt. A shared host has None.
        layout: The sandbox in which the program is to start, if any.
        fitted: For a whole sandbox, what is needed to add the login, which `env` still lacks.
    """

    argv: list[str]
    cwd: str
    env: dict[str, str] = attrs.field(repr=False)
    expected: Expected | None = None
    layout: Layout | None = attrs.field(default=None, repr=False)
    fitted: Fitted | None = attrs.field(default=None, repr=False)


def share_caches(scratch: str, root: str) -> None:
    """Link Pi's caches in the private folder `scratch` to the shared caches in `root`."""
    for name in _CACHES:
        shared = Path(root, name)
        with suppress(OSError):
            shared.mkdir(exist_ok=True)
            # Pi loads code from a cache, so another user's folder must not be used.
            if shared.stat().st_uid == os.getuid():
                Path(scratch, name).symlink_to(shared)


def prepare(
    child_id: str,
    task: Task[object],
    agent: NamedAgent | None,
    ancestry: Ancestry,
    options: PiOptions,
    scratch: str,
    temp_root: str,
    *,
    saves_before_tools: bool = False,
) -> Invocation:
    """Check the task, write its temporary files, and return how to start its Pi.

    `scratch` becomes the child's TMPDIR, because Pi never removes the logs of long commands that it
    writes there. Pi's caches stay in `temp_root`, where a plain Pi would have them. The caller must
    hold the lock of a persistent session.
    """
    cwd = task.cwd
    assert cwd is not None
    require_folder(cwd)
    share_caches(scratch, temp_root)
    overlays = (options.env, {"TMPDIR": scratch}, task.env, WITHHELD_VARIABLES)
    env = environment({"PI_OFFLINE": "1"}, *overlays)
    for name in variables_with_key(task, env):
        del env[name]
    env |= search_path(env)
    ours = {
        **variables_for_child(env, agent.name if agent else None, ancestry.agents),
        CHILD_VARIABLE: child_id,
        **worktree_variables(task.env, env),
    }
    env |= ours

    command = find_pi(options.command).command
    settings = Settings([*command, *options.args], env, cwd)
    session = open_session(task.context, settings, Path(scratch, "fork.jsonl"))
    checked = preflight(task, agent, settings, session, is_subagent=bool(ancestry.caller))
    session_flags = ["--session", str(session.file)] if session.file else ["--no-session"]
    argv = [*command, "--mode", "rpc", *session_flags, *options.args]
    argv += task_flags(task, agent, settings, session)
    if agent is not None:
        task = agent.fill(task)
    if task.base_prompt is not None:  # Pi would read a text that names a file as a path.
        prompt = Path(scratch, "system-prompt.md")
        prompt.write_text(task.base_prompt, "utf-8")
        argv += ["--system-prompt", str(prompt)]
    config = extension_config(task, options.max_line_bytes, saves_before_tools=saves_before_tools)
    config_file = Path(scratch, "task.json")
    config |= {"checks": checked.checks, "mcp": mcp_config(task, settings)}
    config["isSandboxed"] = bool(task.sandbox)
    config_file.write_text(json.dumps(config))
    if task.mcp:
        argv.append("--no-mcp")  # `mcp.mjs` takes the place of Pi's built-in extension.
    if task.mcp or (checked.checks and checked.checks["packages"]):
        argv += ["--extension", str(SDK_EXTENSION)]
    argv += ["--extension", str(_EXTENSION), "--nursery-agents-task", str(config_file)]
    # These flags come last, so that our extension loads before the project's extensions, as it does
    # without a worktree.
    argv += checked.flags
    confinement = confinement_of(task)
    if confinement is None:
        return Invocation(argv, str(cwd), env, checked.expected)
    layout = layout_for(confinement, scratch, temp_root, options.env)
    if not task.sandbox:
        folder_to_seal = open_pis_own_files(layout, settings, session, temp_root)
        _order_seal(config_file, config, folder_to_seal)
        return Invocation(argv, str(cwd), env, checked.expected, layout)
    start = PiStart(
        settings=settings,
        session=session,
        model=checked.expected.model,
        command=command,
        argv=argv,
        given={*options.env, *task.env, *ours},
        scratch=scratch,
        temp_root=temp_root,
    )
    fitted = fit_into_sandbox(layout, task, start)
    _order_seal(config_file, config, fitted.folder_to_seal)
    images = [cwd / image for image in task.images if isinstance(image, Path)]
    refuse_links_out_of_sight(layout, confinement, [*images, *([agent.file] if agent else [])])
    return Invocation(argv, str(cwd), fitted.env, checked.expected, layout, fitted)


def _order_seal(config_file: Path, config: Mapping[str, object], folder: Path | None) -> None:
    """Tell `project_folder.mjs` which folder to seal, and on which device the real folder is."""
    if folder is not None:
        to_seal = {"folder": str(folder), "realDevice": str(folder.stat().st_dev)}
        config_file.write_text(json.dumps({**config, "toSeal": to_seal}))
