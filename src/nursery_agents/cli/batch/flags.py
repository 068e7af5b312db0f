"""The flags that only `batch` has, and how all its flags become a recipe for tasks."""

import json
from pathlib import Path
from typing import Annotated, Any, Final, Self

import attrs
import cattrs
from cyclopts import Parameter

from ... import Budget, Model, Retries, Task, Worktree
from ..._tools.json_limits import MAX_SCHEMA_CHARS, SCHEMA_LIMITS, OverLimitError
from ..._values.sandbox import Sandbox, SandboxChoice
from ...batch._recipe import TEMPLATES, Recipe, WorktreeRecipe
from ...batch._template import Template
from ...store._batches import read_launches
from ...store._reader import Reader
from ..exits import UsageError
from ..flag_values import Repeated, flag_for, parse_provider_wait, split_names
from ..flags import TaskFlags
from ..prompt_file import read_prompt_file
from ..runner_flags import PiFlags, RayFlags, Runtime

# A schema must have one of these keywords. A user may give an example of an answer by mistake, and
# that is a valid schema too, which every answer fits.
_SCHEMA_WORDS: Final = frozenset(
    {"type", "properties", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}
)
_MAX_SCHEMA_FILE_BYTES: Final = 10 * MAX_SCHEMA_CHARS  # A file is often indented.


@Parameter(name="*", group="Limits")
@attrs.frozen(kw_only=True)
class LimitFlags:
    """The flags that limit what a batch and each of its tasks may spend.

    Args:
        jobs: How many agents work at once.
        max_cost: Dollars for the whole batch, with what it spent before a resume.
        max_tokens: Tokens for the whole batch.
        max_turns: Model calls for the whole batch.
        task_max_cost: Dollars for each task.
        task_max_tokens: Tokens for each task.
        task_max_turns: Model calls for each task.
        max_failures: Start no more after this many tasks have failed.
        keep_going: Start more even after ten rows in a row have failed in the same way.
        retries: How often a task is tried again after trouble that may pass.
        retry_on: The stop reasons to retry, separated by commas.
        fallback_model: The model for the next retry. May be repeated.
        provider_wait: How long to wait out a rate limit, an outage or a usage limit, such as 8h.
    """

    jobs: Annotated[int, Parameter(alias="-j")] = 8
    max_cost: Annotated[float | None, Parameter(alias="--budget")] = None
    max_tokens: int | None = None
    max_turns: int | None = None
    task_max_cost: float | None = None
    task_max_tokens: int | None = None
    task_max_turns: int | None = None
    max_failures: int | None = None
    keep_going: bool = False
    retries: int | None = None
    retry_on: str | None = None
    fallback_model: Repeated = None
    provider_wait: str = "15m"

    def check(self) -> None:
        """Raise `UsageError` for a count that is too low, or a time that cannot be read."""
        for flag, count in (("--jobs", self.jobs), ("--max-failures", self.max_failures)):
            if count is not None and count < 1:
                raise UsageError(f"{flag} must be at least 1")
        parse_provider_wait(self.provider_wait)

    @property
    def budget(self) -> Budget:
        return Budget(cost=self.max_cost, tokens=self.max_tokens, turns=self.max_turns)

    def task_fields(self) -> dict[str, Any]:
        """Return these flags as keyword arguments of `Task`."""
        models = self.fallback_model or []
        if self.retry_on is not None and self.retries is None and not models:
            raise UsageError("--retry-on needs --retries")
        retries = Retries(
            len(models) if self.retries is None else self.retries,
            on=Retries().on if self.retry_on is None else split_names(self.retry_on),
            fallback_models=models,
        )
        budget = Budget(
            cost=self.task_max_cost, tokens=self.task_max_tokens, turns=self.task_max_turns
        )
        return {"retries": retries, "budget": None if budget == Budget() else budget}


@attrs.frozen
class SupervisorFlags:
    """The flags of a launch with which the batch is resumed, or a row is sent back later."""

    runtime: Runtime = "auto"
    pi: PiFlags = attrs.field(factory=PiFlags)
    ray: RayFlags = attrs.field(factory=RayFlags)
    limits: LimitFlags = attrs.field(factory=LimitFlags)
    api_key_env: str | None = None
    sandbox: SandboxChoice = None
    harness: str | None = None

    @classmethod
    def read(cls, reader: Reader, batch: str) -> Self:
        """Return the flags of a batch's last launch, or the defaults if there was no launch."""
        converter = cattrs.Converter()
        converter.register_structure_hook(
            SandboxChoice, lambda sandbox, _: sandbox and converter.structure(sandbox, Sandbox)
        )
        return converter.structure(read_launches(reader).get(batch, {}).get("flags", {}), cls)

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


@Parameter(name="*", group="Rows")
@attrs.frozen(kw_only=True)
class RowFlags:
    """The flags that give each row its prompt, its checks and its worktree.

    Args:
        prompt: Such as 'Review {path}'. Without it, each row has a prompt of its own.
        prompt_file: A file that has the text for --prompt.
        schema: A JSON Schema that each answer must fit: a file, or the JSON itself.
        answer_tries: Tries for an answer that fits.
        verify: A shell command that must pass. Its failure goes back to the agent.
        verify_tries: Tries for passing it.
        worktree: Work in a git worktree, and leave the changes on a branch.
        base: The commit for the worktrees. Default: HEAD, as it is at the launch.
        setup: A shell command to run in each worktree first.
        copy: Files that git ignores, such as .env, to copy into each worktree. May be repeated.
        require_changes: A check that fails if the agent has changed nothing.
        allow_path: Files that the agent may change, such as 'src/**'. May be repeated.
    """

    prompt: str | None = None
    prompt_file: Path | None = None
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

    def recipe(self, task_flags: TaskFlags, limits: LimitFlags, harness: str | None) -> Recipe:
        """Return the recipe for a row's task. Raises `UsageError`, `TypeError` or `ValueError`."""
        for name in ("base", "setup", "copy", "require_changes", "allow_path"):
            if not self.worktree and getattr(self, name) not in (None, False):
                raise UsageError(f"{flag_for(name)} goes with --worktree")
        texts = {
            "prompt": self.prompt,
            "verify": self.verify,
            "setup": self.setup,
            "harness": harness,
        }
        for name, text in texts.items():
            if text is not None and not text.strip():
                raise UsageError(f"--{name} is empty")
        # A flag for one of the `TEMPLATES` is a template, which each row fills in. Every other flag
        # is the same for all rows, and so goes into the base task.
        flags = {"prompt": self._prompt(), **attrs.asdict(task_flags), "harness": harness}
        templates = {
            name: Template(flags[name]) for name in TEMPLATES if flags.get(name) is not None
        }
        fields = task_flags.task_fields()
        base: Task[Any] = Task(
            "a row",
            output_type=self._schema(),
            answer_tries=self.answer_tries,
            verify_tries=self.verify_tries,
            model=fields["model"] if isinstance(fields["model"], Model) else None,
            tools=[] if task_flags.no_tools else None,
            **{name: value for name, value in fields.items() if name not in TEMPLATES},
            **limits.task_fields(),
        )
        return Recipe(
            base=base,
            templates=templates,
            images=[*map(Template, task_flags.image or ())],
            verify=None if self.verify is None else Template(self.verify),
            worktree=self._worktree() if self.worktree else None,
        )

    def _prompt(self) -> str | None:
        if self.prompt_file is None:
            return self.prompt
        if self.prompt is not None:
            raise UsageError("give --prompt or --prompt-file, not both")
        return read_prompt_file(self.prompt_file)

    def _worktree(self) -> WorktreeRecipe:
        Worktree(copy=self.copy or (), allow_paths=self.allow_path)  # This refuses a bad pattern.
        return WorktreeRecipe(
            base=Template(self.base or "HEAD", is_revision=True),
            setup=None if self.setup is None else Template(self.setup),
            copy=[*map(Template, self.copy or ())],
            require_changes=self.require_changes,
            allow_paths=None if self.allow_path is None else [*map(Template, self.allow_path)],
        )

    def _schema(self) -> dict[str, Any] | None:
        text = self.schema
        if text is None:
            return None
        try:
            schema = json.loads(text if text.lstrip()[:1] == "{" else _read_schema(Path(text)))
            if not isinstance(schema, dict) or _SCHEMA_WORDS.isdisjoint(schema):
                raise ValueError('it must be a JSON Schema, like {"type": "object", ...}')
            Task("a row", output_type=schema)  # This refuses a bad schema.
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
