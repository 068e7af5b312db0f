"""The flags with which `run` and `batch` check a task's work, and give the task a worktree."""

import json
from pathlib import Path
from typing import Any, Final

import attrs
from cyclopts import Parameter

from .. import Task, Worktree
from .._tools.json_limits import MAX_SCHEMA_CHARS, SCHEMA_LIMITS, OverLimitError
from .exits import UsageError
from .flag_values import Repeated, flag_for

# A schema must have one of these keywords. A user may give an example of an answer by mistake, and
# that is a valid schema too, which every answer fits.
_SCHEMA_WORDS: Final = frozenset(
    {"type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
)
_MAX_SCHEMA_FILE_BYTES: Final = 10 * MAX_SCHEMA_CHARS  # A file is often indented.


@Parameter(name="*", group="Checks and worktree")
@attrs.frozen(kw_only=True)
class WorkFlags:
    """The flags that say how a task's work is checked, and where the work is done.

    Args:
        schema: A JSON Schema that the answer must fit: a file, or the JSON itself.
        answer_tries: Tries for an answer that fits.
        verify: A shell command that must pass. Its failure goes back to the agent.
        verify_tries: Tries for passing it.
        worktree: Work in a git worktree, and leave the changes on a branch.
        base: The commit for the worktree. Default: HEAD, as it is at the launch.
        setup: A shell command to run in the worktree first.
        copy: Files that git ignores, such as .env, to copy into the worktree. May be repeated.
        require_changes: A check that fails if the agent has changed nothing.
        allow_path: Files that the agent may change, such as 'src/**'. May be repeated.
    """

    schema: str | None = None
    answer_tries: int = 3
    verify: str | None = None
    verify_tries: int = 3
    worktree: bool = False
    base: str | None = None
    setup: str | None = None
    copy: Repeated = None
    require_changes: bool = False
    allow_path: Repeated = None

    def task_fields(self) -> dict[str, Any]:
        """Return the flags as keyword arguments of `Task`. Raises `UsageError` or `ValueError`."""
        for name in ("verify", "setup"):
            text = getattr(self, name)
            if text is not None and not text.strip():
                raise UsageError(f"--{name} is empty")
        return {
            "output_type": self._schema(),
            "answer_tries": self.answer_tries,
            "verify": self.verify,
            "verify_tries": self.verify_tries,
            "worktree": self._worktree(),
        }

    def _worktree(self) -> Worktree | None:
        if self.worktree:
            return Worktree(
                self.base or "HEAD",
                setup=self.setup,
                copy=self.copy or (),
                require_changes=self.require_changes,
                allow_paths=self.allow_path,
            )
        for name in ("base", "setup", "copy", "require_changes", "allow_path"):
            if getattr(self, name) not in (None, False):
                raise UsageError(f"{flag_for(name)} goes with --worktree")
        return None

    def _schema(self) -> dict[str, Any] | None:
        text = self.schema
        if text is None:
            return None
        try:
            schema = json.loads(text if text.lstrip()[:1] == "{" else _read_schema(Path(text)))
            if not isinstance(schema, dict) or _SCHEMA_WORDS.isdisjoint(schema):
                raise ValueError('it must be a JSON Schema, like {"type": "object", ...}')
            Task("a task", output_type=schema)  # This refuses a bad schema.
        except json.JSONDecodeError as error:
            raise UsageError(f"--schema is not JSON: {error}") from None
        except RecursionError:
            too_deep = OverLimitError.too_deep(SCHEMA_LIMITS)
            raise UsageError(f"--schema: the schema {too_deep}") from None
        except (OSError, ValueError) as error:
            raise UsageError(f"--schema: {error}") from None
        return schema


def _read_schema(path: Path) -> bytes:
    with path.open("rb") as file:
        data = file.read(_MAX_SCHEMA_FILE_BYTES + 1)
    if len(data) > _MAX_SCHEMA_FILE_BYTES:
        raise ValueError(f"the file has more than {_MAX_SCHEMA_FILE_BYTES:,} bytes")
    return data
