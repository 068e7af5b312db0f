"""Working out what a task asks, in a form that can be stored and compared.

A task's fingerprint covers only what the task itself says. Its question also covers what else
bears on the answer: the runner's defaults, the environment, the MCP servers, the contents of images
and skills, and bound values.
"""

import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._secrets.detection import without_secret
from .._secrets.masker import Masker, masker_for
from .._secrets.mcp_servers import describe_servers
from .._tools.tools import python_tools
from .._values.harness import FOLDER_VARIABLES, is_pi
from .._values.identity import Identity, digest
from .._values.model import full_name
from .._values.skills import digest_files
from .._values.task import (
    FIELD_RULES,
    Task,
    absolute_cwd,
    is_put_off,
    row_of,
    secret_sources,
    session_file,
)
from .._values.task_record import TaskRecord, record_task
from .._values.timeouts import Limits
from ..runners import ChildRunner
from .bound_values import BoundValues

_RECORD_FIELDS: Final = attrs.fields_dict(TaskRecord)
# These fields of the record go into a fingerprint. Each has the value at which it is left out.
# A new field is at its default in older tasks, so their stored fingerprints still match.
_ASKED: Final = {
    stored: (field if stored == field.name else _RECORD_FIELDS[stored]).default
    for field in attrs.fields(Task)
    if FIELD_RULES[field.name].fingerprinted
    for stored in FIELD_RULES[field.name].stored
}
# These variables say where files go and how the network is reached, and do not bear on an answer.
_IGNORED_VARIABLES: Final = frozenset(
    {"TMPDIR", *FOLDER_VARIABLES, "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}
)
_KEPT_DEFAULTS: Final = 256
_KEPT_TEXTS: Final = 32
_FINGERPRINT_DIGITS: Final = 32
# This part of an identity stands for the contents of the containers that functions are bound to.
CONTENTS: Final = "bound_contents"


class Question(NamedTuple):
    """All that a task asks, in the form in which a resume looks for the task in the store.

    Attributes:
        key: The task's key, masked as it is in the store.
        cell: For a row of a task file, a function from a cell's name to its text.
        stated: The names of the parts that the task itself sets.
        is_put_off: As in `RowOrigin`.
    """

    key: str | None
    fingerprint: str
    identity: Identity
    cell: Callable[[str], str] | None
    stated: tuple[str, ...]
    is_put_off: bool


def asked_fields(record: TaskRecord, session: Path | str | None) -> dict[str, Any]:
    """Return what goes into the fingerprint of the task that `record` stands for."""
    values = {name: getattr(record, name) for name in _ASKED}
    asked = {name: value for name, value in values.items() if value != _ASKED[name]}
    if not record.model_options:  # A key alone does not bear on the answer.
        asked.pop("model_options", None)
    if is_pi(record.harness):
        asked.pop("harness", None)
    if session is not None:
        asked["session"] = str(session)
    if record.tools is not None:
        asked["tools"] = sorted(record.tools)
    return asked


def asked_by(task: Task[object]) -> dict[str, Any]:
    """Return what goes into the fingerprint of a task."""
    record = record_task(task, absolute_cwd(task), Limits(), None, {})
    return asked_fields(record, session_file(task))


def fingerprint(task: Task[object]) -> str:
    """Return a digest of what the task itself says, without limits, environment and metadata."""
    return digest(asked_by(task), _FINGERPRINT_DIGITS)


def digest_cells(cell: Callable[[str], str], names: tuple[str, ...]) -> str:
    return digest([cell(name) for name in names])


class Questions:
    """Makes the `Question` of each task of one map, and caches what the tasks have in common."""

    def __init__(self, runner: ChildRunner) -> None:
        self.runner = runner
        # This is by the `id` of each task, which stays unique since the task is kept.
        self._of_last_list: dict[int, tuple[Task[object], Question]] = {}
        self._digest_text = lru_cache(_KEPT_TEXTS)(digest)
        self._bound = BoundValues()
        self._defaults: dict[Hashable, Mapping[str, Any]] = {}
        self._skills: dict[Path, str] = {}
        self._masker: Masker | None = None
        self._sources_of_masker: list[Mapping[str, str | None]] = []

    def reads_files(self, task: Task[object]) -> bool:
        """Return whether `of` would block for this task."""
        has_new_skill = any(absolute_cwd(task) / each not in self._skills for each in task.skills)
        return bool(task.images) or has_new_skill or _defaults_key(task) not in self._defaults

    def of_list(self, tasks: Sequence[Task[object]]) -> list[Question]:
        """Return each task's question, and keep the questions for a later call. This may block."""
        known = self._of_last_list
        self._of_last_list = {
            id(each): known.get(id(each)) or (each, self.of(each)) for each in tasks
        }
        return [self._of_last_list[id(each)][1] for each in tasks]

    def of(self, task: Task[object]) -> Question:
        """Return a task's question. This call may block, as `reads_files` tells."""
        asked = asked_by(task)
        row = row_of(task)
        defaults = self._defaults_of(task)
        env = {**defaults.get("env", {}), **task.env}
        parts = {**asked, **defaults, "env": _without_secrets(env) or None}
        parts["images"] = [_image_digest(task, each) for each in task.images] or None
        parts["skills"] = self._digests_of_skills(task) or None
        parts["mcp"] = describe_servers(task.mcp) or None
        parts.pop("mcp_names", None)
        has_hidden_state = self._add_bound_values(task, parts)
        # If a bound object cannot be read, only the metadata can tell two such tasks apart.
        parts["metadata"] = task.metadata if has_hidden_state else None
        identity = Identity(
            parts={name: self._digest(value) for name, value in parts.items() if value is not None},
            metadata=digest(task.metadata),
            has_hidden_state=has_hidden_state,
            cell_names=row.used_cells if row else (),
            cells=digest_cells(row.cell, row.used_cells) if row else None,
        )
        as_typed = (row.fingerprint if row else None) or digest(asked, _FINGERPRINT_DIGITS)
        cell = row.cell if row else None
        key = self._masked_key(task)
        return Question(key, as_typed, identity, cell, tuple(asked), is_put_off(task))

    def _digest(self, part: object) -> str:
        return self._digest_text(part) if isinstance(part, str) else digest(part)

    def _add_bound_values(self, task: Task[object], parts: dict[str, Any]) -> bool:
        """Add what the task's functions are bound to, and return whether any of that is hidden."""
        functions = sorted(python_tools(task.tools).items())
        if not functions and not callable(task.verify):
            return False
        tools = self._bound.read((name, tool.function) for name, tool in functions)
        check = self._bound.read([("verify", task.verify)] if callable(task.verify) else [])
        if functions:
            parts["tools"] = [parts["tools"], tools.fixed]
        if callable(task.verify):
            parts["verify"] = [parts["verify"], check.fixed]
        if tools.contents or check.contents:
            parts[CONTENTS] = [tools.contents, check.contents]
        return tools.has_hidden_state or check.has_hidden_state

    def _masked_key(self, task: Task[object]) -> str | None:
        if task.key is None:
            return None
        # Making a masker scans the whole environment, and the tasks of a map mostly share an `env`.
        sources = secret_sources(task, task.retries)
        if self._masker is None or sources != self._sources_of_masker:
            self._masker = masker_for(self.runner.base_environment(), *sources)
            self._sources_of_masker = sources
        return self._masker.text(task.key)

    def _digests_of_skills(self, task: Task[object]) -> list[str]:
        paths = [absolute_cwd(task) / skill for skill in task.skills]
        if len(self._skills) >= _KEPT_DEFAULTS and not self._skills.keys() >= set(paths):
            self._skills.clear()
        for path in set(paths) - self._skills.keys():
            self._skills[path] = digest(digest_files(path))
        return [self._skills[path] for path in paths]

    def _defaults_of(self, task: Task[object]) -> Mapping[str, Any]:
        key = _defaults_key(task)
        if key not in self._defaults:
            if len(self._defaults) >= _KEPT_DEFAULTS:
                self._defaults.clear()
            self._defaults[key] = self.runner.describe_defaults(task)
        return self._defaults[key]


def _defaults_key(task: Task[object]) -> Hashable:
    model = full_name(task.model)
    return (
        str(absolute_cwd(task)),
        task.harness,
        task.agent,
        model,
        task.thinking,
        *task.env.items(),
    )


def _without_secrets(env: Mapping[str, str | None]) -> dict[str, str | None]:
    """Return the variables that count as part of a question.

    A secret counts neither by its value nor by its presence, since it may be inherited instead.
    """
    shown = {name: without_secret(name, value) if value else value for name, value in env.items()}
    return {
        name: value
        for name, value in shown.items()
        if name.upper() not in _IGNORED_VARIABLES and (value or not env[name])
    }


def _image_digest(task: Task[object], image: Path | bytes) -> str | None:
    if isinstance(image, bytes):
        return hashlib.sha256(image).hexdigest()
    with suppress(OSError):
        file = absolute_cwd(task) / image
        if file.is_file():
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None
