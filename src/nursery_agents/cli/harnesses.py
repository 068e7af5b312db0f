"""Checking, before anything is spent, that each task's harness can run that task."""

import os
import re
from collections.abc import Collection
from typing import Any, Final

import attrs

from .. import Task
from .._supervisor.runner_choice import OVERRIDE_VARIABLE
from .._values.harness import is_pi
from ..runners import ChildRunner
from .exits import UsageError
from .flag_values import flag_for
from .flags import TaskFlags
from .runner_flags import PiFlags, Runtime

# A runner's refusal names a task's fields. Any other field in backticks has a flag of its name.
_FLAGS_BY_WORDS: Final = {
    "`skills`": "--skill",
    "`images`": "--image",
    "`output_type`": "--schema",
    "`context`": "--session, --fork or --detach",
    "instruction_files=False": "--no-instruction-files",
    "a Model, only a model's name": "--base-url or the other flags of a model, only --model",
    "a budget of tokens": "a budget of tokens, such as --max-tokens",
    "in the runner's `harnesses`, or ": "",
}


def explain_refusal(
    task: Task[Any], runner: ChildRunner, runtime: Runtime, *, needs_price: bool = False
) -> str | None:
    """Say, in terms of flags, why a harness other than Pi cannot run the task, or return None."""
    if is_pi(task.harness) or OVERRIDE_VARIABLE in os.environ:  # A script plays any harness.
        return None
    if runtime == "sdk":
        return f"--runtime sdk runs only Pi, and not the harness {task.harness!r}"
    refusal = runner.explain_refusal(task)
    if refusal is None and needs_price:
        from ..acp.profiles import profile_for  # A command on Pi alone starts sooner without this.

        refusal = profile_for(task).explain_missing_price()
    return None if refusal is None else _in_terms_of_flags(refusal)


def check_pi_flags(pi: PiFlags, harnesses: Collection[str | None]) -> str | None:
    """Refuse Pi's own flags if no task is on Pi. Return a note if only some tasks are on Pi."""
    given = " and ".join(pi.only_for_pi)
    others = [name for name in harnesses if not is_pi(name)]
    if not given or not others:
        return None
    if len(others) == len(harnesses):
        raise UsageError(f"only Pi takes {given}, and the harness is {others[0]!r}")
    return f"note: only the rows on Pi get {given}"


def _in_terms_of_flags(refusal: str) -> str:
    for words, flag in _FLAGS_BY_WORDS.items():
        refusal = refusal.replace(words, flag)
    names = "|".join(attrs.fields_dict(TaskFlags))
    return re.sub(rf"`({names})`", lambda name: flag_for(name[1]), refusal)
