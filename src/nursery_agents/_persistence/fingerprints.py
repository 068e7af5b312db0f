"""Working out what a task asks, in a form that can be stored and compared."""

import hashlib
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from .._secrets.detection import without_secret
from .._secrets.masker import masker_for
from .._tools.tools import python_tools
from .._values.identity import Identity, digest
from .._values.task import FIELD_RULES, Task, absolute_cwd, session_file
from .._values.task_record import TaskRecord, record_task
from .._values.timeouts import Limits
from ..runners import ChildRunner
from .bound_values import BoundValues

_RECORD_FIELDS: Final = attrs.fields_dict(TaskRecord)
# The record's fields that go into a fingerprint, each with the value at which it is left out.
# A new field is at its default in older tasks, so their stored fingerprints still match.
_ASKED: Final = {
    stored: (field if stored == field.name else _RECORD_FIELDS[stored]).default
    for field in attrs.fields(Task)
    if FIELD_RULES[field.name].fingerprinted
    for stored in FIELD_RULES[field.name].stored
}
# These say how a run gets by, and have no bearing on its answer.
_PLUMBING: Final = frozenset(
    {"TMPDIR", "PI_CODING_AGENT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"}
)
_KEPT_DEFAULTS: Final = 256
_FINGERPRINT_DIGITS: Final = 32
CONTENTS: Final = "bound_contents"


class Question(NamedTuple):
    """A task as a resume looks for it. `cell` gives a cell of its row, if it has one."""

    key: str | None
    fingerprint: str
    identity: Identity
    cell: Callable[[str], str] | None


def asked_fields(record: TaskRecord, session: Path | str | None) -> dict[str, Any]:
    """Return what goes into the fingerprint of the task that `record` stands for."""
    values = {name: getattr(record, name) for name in _ASKED}
    asked = {name: value for name, value in values.items() if value != _ASKED[name]}
    if session is not None:
        asked["session"] = str(session)
    if record.tools is not None:
        asked["tools"] = sorted(record.tools)
    return asked


def asked_by(task: Task[object]) -> dict[str, Any]:
    return asked_fields(record_task(task, absolute_cwd(task), Limits(), None), session_file(task))


def fingerprint(task: Task[object]) -> str:
    """A digest of what the task itself says, without its limits, environment and metadata."""
    return digest(asked_by(task), _FINGERPRINT_DIGITS)


def digest_cells(cell: Callable[[str], str], names: tuple[str, ...]) -> str:
    return digest([cell(name) for name in names])


class Questions:
    """Makes the questions of one map, for one runner."""

    def __init__(self, runner: ChildRunner) -> None:
        self._runner = runner
        self._bound = BoundValues()
        self._defaults: dict[str, Mapping[str, Any]] = {}

    def reads_files(self, task: Task[object]) -> bool:
        """Whether `of` would block."""
        return bool(task.images) or _defaults_key(task) not in self._defaults

    def of(self, task: Task[object]) -> Question:
        asked, row = asked_by(task), task._row
        defaults = self._defaults_of(task)
        env = {**defaults.get("env", {}), **task.env}
        parts = {**asked, **defaults, "env": _without_secrets(env) or None}
        parts["images"] = [_image_digest(task, each) for each in task.images] or None
        functions = sorted(python_tools(task.tools).items())
        tools = self._bound.read((name, tool.function) for name, tool in functions)
        check = self._bound.read([("verify", task.verify)] if callable(task.verify) else [])
        if functions:
            parts["tools"] = [parts["tools"], tools.fixed]
        if callable(task.verify):
            parts["verify"] = [parts["verify"], check.fixed]
        if tools.contents or check.contents:
            parts[CONTENTS] = [tools.contents, check.contents]
        # What the functions are bound to cannot be read, so only the metadata tells of it.
        has_hidden_state = tools.has_hidden_state or check.has_hidden_state
        parts["metadata"] = task.metadata if has_hidden_state else None
        identity = Identity(
            parts={name: digest(value) for name, value in parts.items() if value is not None},
            metadata=digest(task.metadata),
            has_hidden_state=has_hidden_state,
            cell_names=row.used_cells if row else (),
            cells=digest_cells(row.cell, row.used_cells) if row else None,
        )
        as_typed = (row.fingerprint if row else None) or digest(asked, _FINGERPRINT_DIGITS)
        key = task.key and masker_for(self._runner.base_environment(), task.env).text(task.key)
        return Question(key, as_typed, identity, row.cell if row else None)

    def _defaults_of(self, task: Task[object]) -> Mapping[str, Any]:
        if (key := _defaults_key(task)) not in self._defaults:
            if len(self._defaults) >= _KEPT_DEFAULTS:
                self._defaults.clear()
            self._defaults[key] = self._runner.describe_defaults(task)
        return self._defaults[key]


def _defaults_key(task: Task[object]) -> str:
    return json.dumps([str(absolute_cwd(task)), task.agent, task.model, task.thinking, task.env])


def _without_secrets(env: Mapping[str, str | None]) -> dict[str, str | None]:
    """A secret counts neither by its value nor by its presence, as it may be inherited instead."""
    shown = {name: value and without_secret(name, value) for name, value in env.items()}
    return {
        name: value
        for name, value in shown.items()
        if name.upper() not in _PLUMBING and (value or not env[name])
    }


def _image_digest(task: Task[object], image: Path | bytes) -> str | None:
    if isinstance(image, bytes):
        return hashlib.sha256(image).hexdigest()
    with suppress(OSError):
        if (file := absolute_cwd(task) / image).is_file():
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
    return None
