"""Applying a schema to data, some steps at a time."""

import math
import time
from functools import partial
from typing import Any, Final, NamedTuple

from ..schema import Schema
from .applicators import APPLICATORS, Applicator, Steps
from .assertions import ASSERTIONS, Assertion, json_type
from .context import Context
from .formats import format_pattern
from .patterns import MAX_PATTERN_SIZE, Matcher, compile_pattern, expanded_size
from .problems import GaveUpError, Outcome
from .schemas import LinkedSchema, draft_of, meta_schema

MAX_SECONDS: Final = 10.0
_VALID: Final = Outcome()  # The outcomes with no problem share this object, to save memory.


class _Plan(NamedTuple):
    """The keywords of one subschema that apply to one type of data, each with its value."""

    assertions: list[tuple[Assertion, Any]]
    applicators: list[tuple[Applicator, Any]]


class Validation:
    """One check of data against a schema, which `advance` carries out some steps at a time.

    When a reference leads to a subschema, the subschema's outcome is kept for each value. So no
    subschema is applied to the same value again and again, however many branches lead there.

    Args:
        is_quick: Raise `NotQuickError` rather than spend long on a pattern.
    """

    def __init__(self, schema: LinkedSchema, data: Any, *, is_quick: bool) -> None:
        self._schema = schema
        self._context = Context(schema, Matcher(is_quick=is_quick))
        self._seconds_used = 0.0
        self._plans: dict[tuple[int, type], _Plan] = {}
        # The key is the `id` of a subschema and of a value. None marks a check that is under way.
        self._kept_outcomes: dict[tuple[int, int], Outcome | None] = {}
        self.start(data)

    def start(self, data: Any) -> None:
        """Begin to check other data. Keep the earlier data alive, since its `id`s stay cached."""
        self._outcome = Outcome()
        self._stack = [self._begin(data)]
        self._reply: Any = None

    def advance(self, seconds: float) -> list[str] | None:
        """Work for about `seconds`. Return the problems if the check has ended, or else None."""
        began = time.thread_time()
        try:
            self._step_until(time.perf_counter() + seconds)
        except GaveUpError as error:
            return [f"$: {error}"]
        if not self._stack:
            return [*map(str, self._outcome.problems)]
        self._seconds_used += time.thread_time() - began
        if self._seconds_used > MAX_SECONDS:
            return [f"$: it could not be checked in {MAX_SECONDS:g} s; make it smaller"]
        return None

    def _begin(self, data: Any) -> Steps:
        self._outcome.add((yield self._schema.root, data))

    def _step_until(self, deadline: float) -> None:
        while self._stack:
            try:
                part, data = self._stack[-1].send(self._reply)
            except StopIteration as end:
                self._stack.pop()
                self._reply = end.value
            else:
                self._reply = self._enter(part, data)
            if time.perf_counter() > deadline:
                return

    def _enter(self, part: Schema | bool, data: Any) -> Outcome | None:
        """Return the outcome, or put the steps that lead to the outcome on the stack."""
        outcome = Outcome()
        if isinstance(part, bool):
            if not part:
                outcome.fail("{} is not allowed here", data)
            return outcome
        key = (id(part), id(data))
        if key in self._kept_outcomes:
            if self._kept_outcomes[key] is None:
                raise GaveUpError("the schema refers to itself without end")
            return self._kept_outcomes[key]
        plan = self._plan(part, type(data))
        for assertion, value in plan.assertions:
            assertion(self._context, value, data, part, outcome)
        if not plan.applicators:
            return outcome
        self._stack.append(self._apply(plan, part, data, outcome))
        return None

    def _apply(self, plan: _Plan, part: Schema, data: Any, outcome: Outcome) -> Any:
        is_shared = id(part) in self._schema.shared
        if is_shared:
            self._kept_outcomes[id(part), id(data)] = None
        for applicator, value in plan.applicators:
            yield from applicator(self._context, value, data, part, outcome)
        if not self._schema.has_unevaluated:
            outcome.forget_evaluated()
            outcome = outcome if outcome.problems else _VALID
        if is_shared:
            self._kept_outcomes[id(part), id(data)] = outcome
        return outcome

    def _plan(self, part: Schema, kind: type) -> _Plan:
        if (id(part), kind) not in self._plans:
            active = self._schema.keywords_in_force(part)
            type_name = json_type(kind)
            assertions = ASSERTIONS[None] | ASSERTIONS.get(type_name, {})
            applicators = APPLICATORS[None] | APPLICATORS.get(type_name, {})
            self._plans[id(part), kind] = _Plan(
                [(each, part[name]) for name, each in assertions.items() if name in active],
                [(each, part[name]) for name, each in applicators.items() if name in active],
            )
        return self._plans[id(part), kind]


def link(schema: Schema) -> LinkedSchema:
    """Make a schema ready for validations, or raise `ValueError` if the schema is not valid."""
    draft = draft_of(schema)
    meta = meta_schema(draft)
    require_valid = partial(_require_valid, Validation(meta, schema, is_quick=False))
    linked = LinkedSchema(schema, draft, meta.keywords, require_valid)
    parts = linked.parts.values()
    patterns = {part["pattern"] for part in parts if "pattern" in part}
    patterns.update(*(part.get("patternProperties", ()) for part in parts))
    if sum(map(expanded_size, patterns)) > MAX_PATTERN_SIZE:
        raise ValueError(
            f"the schema's patterns have more than {MAX_PATTERN_SIZE:,} characters, "
            "with their repeats written out"
        )
    # Compiling the formats' patterns now keeps the import of `regex` out of an answer's check.
    formats = {str(part["format"]) for part in parts if "format" in part}
    patterns.update(filter(None, map(format_pattern, formats)))
    for pattern in patterns:
        compile_pattern(pattern)
    return linked


def _require_valid(against_meta_schema: Validation, schema: Any) -> None:
    against_meta_schema.start(schema)
    problems = against_meta_schema.advance(math.inf)
    if problems:
        raise ValueError(f"not a JSON Schema: at {problems[0]}")
