"""The flags that only `batch` has, and how all its flags become a recipe for tasks."""

from pathlib import Path
from typing import Annotated, Any, Self

import attrs
import cattrs
from cyclopts import Parameter

from ... import Budget, Model, Task, Worktree
from ..._values.sandbox import Sandbox, SandboxChoice
from ...batch._recipe import TEMPLATES, Recipe, WorktreeRecipe
from ...batch._template import Template
from ...store import StoreError
from ...store._batches import read_launches
from ...store._reader import Reader
from ..exits import UsageError
from ..flag_values import DURATION
from ..flags import TaskFlags
from ..prompt_file import read_prompt_file
from ..runner_flags import PiFlags, RayFlags, Runtime
from ..spending_flags import SpendingFlags
from ..work_flags import WorkFlags


@Parameter(name="*", group="Limits")
@attrs.frozen(kw_only=True)
class LimitFlags(SpendingFlags):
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
    """

    jobs: Annotated[int, Parameter(alias="-j")] = 8
    task_max_cost: float | None = None
    task_max_tokens: int | None = None
    task_max_turns: int | None = None
    max_failures: int | None = None
    keep_going: bool = False
    provider_wait: Annotated[float, DURATION] = 15 * 60

    def check(self) -> None:
        """Raise `UsageError` for a count that is too low."""
        for flag, count in (("--jobs", self.jobs), ("--max-failures", self.max_failures)):
            if count is not None and count < 1:
                raise UsageError(f"{flag} must be at least 1")

    @property
    def task_budget(self) -> Budget:
        return Budget(
            cost=self.task_max_cost, tokens=self.task_max_tokens, turns=self.task_max_turns
        )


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
        """Return the flags of a batch's last launch, or the defaults if there was no launch.

        Raises `StoreError` if the stored flags cannot be understood.
        """
        converter = cattrs.Converter()
        converter.register_structure_hook(
            SandboxChoice, lambda sandbox, _: sandbox and converter.structure(sandbox, Sandbox)
        )
        flags = read_launches(reader).get(batch, {}).get("flags", {})
        try:
            return converter.structure(flags, cls)
        except (cattrs.BaseValidationError, TypeError) as error:
            raise StoreError(
                f"the store {reader.path} has flags for the batch {batch!r} that this version "
                f"cannot read: {'; '.join(cattrs.transform_error(error, 'flags'))}"
            ) from None

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self)


@Parameter(name="*", group="Rows")
@attrs.frozen(kw_only=True)
class RowFlags:
    """The flags that give each row its prompt, its checks and its worktree.

    Args:
        prompt: Such as 'Review {path}'. Without it, each row has a prompt of its own.
        prompt_file: A file that has the text for --prompt.
    """

    prompt: str | None = None
    prompt_file: Path | None = None
    work: WorkFlags = attrs.field(factory=WorkFlags)

    def recipe(self, task_flags: TaskFlags, limits: LimitFlags, harness: str | None) -> Recipe:
        """Return the recipe for a row's task. Raises `UsageError`, `TypeError` or `ValueError`."""
        work = self.work.task_fields()
        verify = work.pop("verify")
        worktree = work.pop("worktree")
        if self.prompt is not None and not self.prompt.strip():
            raise UsageError("--prompt is empty")
        if harness is not None and not harness.strip():
            raise UsageError("--harness is empty")
        # A flag for one of the `TEMPLATES` is a template, which each row fills in. Every other flag
        # is the same for all rows, and so goes into the base task.
        flags = {"prompt": self._prompt(), **attrs.asdict(task_flags), "harness": harness}
        templates = {
            name: Template(flags[name]) for name in TEMPLATES if flags.get(name) is not None
        }
        fields = task_flags.task_fields()
        base: Task[Any] = Task(
            "a row",
            model=fields["model"] if isinstance(fields["model"], Model) else None,
            tools=[] if task_flags.no_tools else None,
            **{name: value for name, value in fields.items() if name not in TEMPLATES},
            **work,
            **limits.task_fields(),
        )
        return Recipe(
            base=base,
            templates=templates,
            images=[*map(Template, task_flags.image or ())],
            verify=None if verify is None else Template(verify),
            worktree=None if worktree is None else _worktree_recipe(worktree),
        )

    def _prompt(self) -> str | None:
        if self.prompt_file is None:
            return self.prompt
        if self.prompt is not None:
            raise UsageError("give --prompt or --prompt-file, not both")
        return read_prompt_file(self.prompt_file)


def _worktree_recipe(worktree: Worktree) -> WorktreeRecipe:
    """Return a recipe in which each text of `worktree` is a template."""
    assert not isinstance(worktree.setup, tuple)  # A flag gives a line for `sh`.
    allowed = worktree.allow_paths
    return WorktreeRecipe(
        base=Template(worktree.base, is_revision=True),
        setup=None if worktree.setup is None else Template(worktree.setup),
        copy=[*map(Template, worktree.copy)],
        require_changes=worktree.require_changes,
        allow_paths=None if allowed is None else [*map(Template, allowed)],
    )
