"""Keeping a batch's `--harness` on a resume, and checking the harnesses of its rows."""

import os
from collections import defaultdict
from typing import Any, Final

from ... import Task
from ..._supervisor.runner_choice import OVERRIDE_VARIABLE
from ..._values.harness import PI
from ..._values.policies import limits_cost
from ..._values.start_errors import CannotStartError
from ...batch._forecast import ResumeForecast
from ...pi.locate import find_pi
from ...runners import ChildRunner
from ...store._batches import read_launches
from ...store._reader import Reader
from ..exits import UsageError
from ..harnesses import explain_refusal
from .flags import SupervisorFlags
from .plan import Plan

_SHOWN_REFUSALS: Final = 10


def read_earlier_flag(reader: Reader, prefix: str, name: str | None) -> str | None:
    """Return the `--harness` of the batch `name`, or else of the latest batch with the prefix."""
    launches = read_launches(reader)
    alike = (each for each in reversed(launches) if launches[each].get("family") == prefix)
    return SupervisorFlags.read(reader, name or next(alike, "")).harness


def require_no_refusal(
    plan: Plan, forecast: ResumeForecast, runner: ChildRunner, flags: SupervisorFlags
) -> None:
    """Raise `UsageError` if the harness of any unfinished row would refuse that row."""
    rows_by_refusal = defaultdict(list)
    has_cost_budget = limits_cost(flags.limits.budget)
    for index, task in _unfinished(plan, forecast).items():
        needs_price = has_cost_budget or limits_cost(task.budget)
        refusal = explain_refusal(task, runner, flags.runtime, needs_price=needs_price)
        if refusal is not None:
            rows_by_refusal[refusal].append(plan.rows[index].number)
    lines = []
    for refusal, (first, *others) in list(rows_by_refusal.items())[:_SHOWN_REFUSALS]:
        more = f" and {len(others):,} more" if others else ""
        lines.append(f"row {first}{more}: {refusal}")
    if lines:
        raise UsageError(f"{plan.source}: " + "\n".join(lines))


def find_missing(plan: Plan, forecast: ResumeForecast, *, checks_pi: bool) -> list[str]:
    """Say which harnesses the unfinished rows need, and this machine lacks."""
    names = dict.fromkeys(task.harness or PI for task in _unfinished(plan, forecast).values())
    errors = []
    for name in names:
        try:
            if name == PI and checks_pi:
                find_pi()
            elif name != PI and OVERRIDE_VARIABLE not in os.environ:  # A script needs no program.
                from ...acp.locate import find_harness  # A batch on Pi starts sooner without this.

                find_harness(name, {})
        except CannotStartError as error:
            errors.append(str(error) if name == PI else f"could not start {name}: {error}")
    return errors


def _unfinished(plan: Plan, forecast: ResumeForecast) -> dict[int, Task[Any]]:
    """Return the tasks by index, with those that a pilot puts off, so that the pilot checks all."""
    return {index: task for index, task in enumerate(plan.tasks) if index not in forecast.finished}
