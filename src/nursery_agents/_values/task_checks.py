"""The converters and validators of the fields of `Task`."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Final, TypeAlias

import attrs

from .._tools.user_functions import require_one_argument
from .._util.errors import require_count, require_optional, require_switch, require_text
from .context import Context
from .model import Model
from .sandbox import require_sandbox_choice

_Field: TypeAlias = "attrs.Attribute[Any]"

_LIST_OR_PATTERN: Final = frozenset(",;*? ")
THINKING_LEVELS: Final = ("off", "minimal", "low", "medium", "high", "xhigh", "max")


def environment_overlay(env: Mapping[str, str | None] | None) -> Mapping[str, str | None]:
    """Return a checked copy of `env`. No error shows a value, which may be a secret."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise TypeError(f"env must be a mapping, not {type(env).__name__}")
    for name, value in env.items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise ValueError("a name in env must be a non-empty str without '=' or NUL")
        if value is None and not _LIST_OR_PATTERN.isdisjoint(name):
            raise ValueError(f"{name!r} would unset nothing: give each variable's exact name")
        if value is not None and not isinstance(value, str):
            raise TypeError(f"env[{name!r}] must be a str, or None to unset it")
        if value is not None and "\0" in value:
            raise ValueError(f"env[{name!r}] contains NUL")
    return dict(env)


def as_path(cwd: str | os.PathLike[str] | None) -> Path | None:
    return None if cwd is None else Path(cwd)


def as_plain_json(metadata: Mapping[str, Any] | None) -> Mapping[str, Any]:
    """Return a copy of `metadata` as it would come back from the store."""
    if metadata is None or metadata == {}:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"metadata must be a mapping, not {type(metadata).__name__}")
    try:
        return dict(json.loads(json.dumps(dict(metadata), allow_nan=False)))
    except (TypeError, ValueError) as error:
        raise type(error)(f"metadata must be JSON data: {error}") from None


def optional(kind: type) -> Callable[[object, _Field, object], None]:
    """Return a validator that takes None, or an instance of `kind`."""
    return lambda task, field, value: require_optional(field.name, value, kind)


def check_prompt(task: object, field: _Field, value: object) -> None:
    require_text("the prompt", value)


def check_name(task: object, field: _Field, value: object) -> None:
    if value is not None:
        require_text(field.name, value)


def check_model(task: object, field: _Field, value: object) -> None:
    if not isinstance(value, Model):
        check_name(task, field, value)


def check_switch(task: object, field: _Field, value: object) -> None:
    require_switch(field.name, value)


def check_count(task: object, field: _Field, value: object) -> None:
    require_count(field.name, value)


def check_callback(task: object, field: _Field, value: Any) -> None:
    if value is not None:
        require_one_argument(field.name, value)


def check_thinking(task: object, field: _Field, value: object) -> None:
    """Refuse an unknown level. Pi would only warn, and run at another level."""
    if value is not None and value not in THINKING_LEVELS:
        raise ValueError(f"thinking must be one of {', '.join(THINKING_LEVELS)}, not {value!r}")


def check_context(task: object, field: _Field, value: object) -> None:
    if not isinstance(value, Context):
        raise TypeError(
            "context must be Independent(), Forked(session_file), Persistent(session_id) or "
            f"Continued(child_id), not {value!r}"
        )


def check_sandbox(task: object, field: _Field, value: object) -> None:
    require_sandbox_choice(value)


def check_on_shutdown(task: object, field: _Field, value: object) -> None:
    if value not in ("cancel", "detach"):
        raise ValueError(f"on_shutdown must be 'cancel' or 'detach', not {value!r}")
