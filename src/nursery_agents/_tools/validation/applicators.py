"""The JSON Schema keywords that apply subschemas, such as `anyOf` and `properties`.

Each keyword is a generator. The generator yields a subschema with a value, and is sent the outcome
of applying that subschema to that value. So a deep answer needs no deep stack, and a validation can
pause at any step.
"""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Final, TypeAlias

from ..schema import Schema
from .assertions import MISSING_PROPERTY, WRONG_CONSTANT, WRONG_TYPE
from .context import Context
from .problems import MAX_PROBLEMS, Outcome

Steps: TypeAlias = Generator[tuple[Schema | bool, Any], Outcome, None]
# The arguments are the context, the keyword's value, the data, the schema that has the keyword,
# and the outcome to add to.
Applicator: TypeAlias = Callable[[Context, Any, Any, Schema, Outcome], Steps]


def _reference(keyword: str) -> Applicator:
    def follow(context: Context, _: Any, data: Any, schema: Schema, outcome: Outcome) -> Steps:
        outcome.add((yield context.schema.target(schema, keyword), data))

    return follow


def _all_of(context: Context, parts: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    for part in parts:
        outcome.add((yield part, data))


def _any_of(context: Context, branches: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    failures = []
    for branch in branches:
        result = yield branch, data
        if result.problems:
            failures.append(result)
            continue
        outcome.add(result)
        if not context.schema.has_unevaluated:
            return
    if len(failures) == len(branches):
        _report_no_branch_fits(failures, data, outcome)


def _one_of(context: Context, branches: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    results = []
    for branch in branches:
        results.append((yield branch, data))
    fits = [result for result in results if not result.problems]
    if not fits:
        _report_no_branch_fits(results, data, outcome)
    elif len(fits) > 1:
        outcome.fail("{} is valid under more than one of the given schemas", data)
    else:
        outcome.add(fits[0])


def _report_no_branch_fits(failures: list[Outcome], data: Any, outcome: Outcome) -> None:
    """Report that the data fits no branch of an `anyOf` or a `oneOf`.

    If only one branch allows the data's type, that branch's own problems say the most. So do
    those of the only branch whose tag the data has, where a tag is a property with a `const`.
    """
    of_right_type = [
        failure
        for failure in failures
        if not any(each.template == WRONG_TYPE and not each.path for each in failure.problems)
    ]
    of_right_tag = [
        failure
        for failure in of_right_type
        if not any(
            each.template == WRONG_CONSTANT and len(each.path) == 1 for each in failure.problems
        )
    ]
    if len(of_right_type) == 1:
        outcome.add(of_right_type[0])
    elif len(of_right_tag) == 1:
        outcome.add(of_right_tag[0])
    else:
        _report_shared_problems(of_right_type, outcome)
        outcome.fail("{} is not valid under any of the given schemas", data)


def _report_shared_problems(failures: list[Outcome], outcome: Outcome) -> None:
    """Report each property, such as a tag, that all the branches miss or want another value for."""
    for problem in failures[0].problems if failures else ():
        if problem.template == MISSING_PROPERTY and not problem.path:
            if all(problem in failure.problems for failure in failures):
                outcome.fail(MISSING_PROPERTY, *problem.values)
        elif problem.template == WRONG_CONSTANT and len(problem.path) == 1:
            wanted = [
                each.values[0]
                for failure in failures
                for each in failure.problems
                if (each.template, each.path) == (WRONG_CONSTANT, problem.path)
            ]
            if len(wanted) == len(failures):
                outcome.fail("the property {} must be one of {}", problem.path[0], wanted)


def _not(context: Context, forbidden: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    result = yield forbidden, data
    if not result.problems:
        outcome.fail("{} should not be valid under {}", data, forbidden)


def _if(context: Context, condition: Any, data: Any, schema: Schema, outcome: Outcome) -> Steps:
    result = yield condition, data
    if not result.problems:
        outcome.add(result)
    outcome.add((yield schema.get("else" if result.problems else "then", True), data))


def _apply_to_members(pairs: Iterable[tuple[Any, Any]], data: Any, outcome: Outcome) -> Steps:
    """Apply the subschema of each pair to the item or property with that pair's key."""
    for key, subschema in pairs:
        if len(outcome.problems) >= MAX_PROBLEMS:
            return
        if subschema is False and isinstance(key, str):
            outcome.mark_evaluated(key)
            outcome.fail("the property {} is not allowed", key)
        else:
            outcome.add_member(key, (yield subschema, data[key]))


def _prefix_items(context: Context, prefix: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    return _apply_to_members(enumerate(prefix[: len(data)]), data, outcome)


def _items(context: Context, each: Any, data: Any, schema: Schema, outcome: Outcome) -> Steps:
    prefix = schema.get("prefixItems", []) if "prefixItems" in context.schema.keywords else []
    if isinstance(each, list):  # Before draft 2020-12, this was how to write `prefixItems`.
        prefix = each
        each = schema.get("additionalItems")
        yield from _prefix_items(context, prefix, data, schema, outcome)
    if each is not None:
        pairs = ((index, each) for index in range(len(prefix), len(data)))
        yield from _apply_to_members(pairs, data, outcome)


def _contains(context: Context, wanted: Any, data: Any, schema: Schema, outcome: Outcome) -> Steps:
    count = 0
    for index, item in enumerate(data):
        result = yield wanted, item
        if not result.problems:
            count += 1
            outcome.mark_evaluated(index)
    bounds = schema if "minContains" in context.schema.keywords else {}
    least = bounds.get("minContains", 1)
    most = bounds.get("maxContains", count)
    if count < least:
        outcome.fail("at least {} of the items must be valid under {}", least, wanted)
    elif count > most:
        outcome.fail("at most {} of the items may be valid under {}", most, wanted)


def _properties(context: Context, named: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    pairs = ((name, named[name]) for name in data if name in named)
    return _apply_to_members(pairs, data, outcome)


def _pattern_properties(
    context: Context, patterns: Any, data: Any, _: Schema, outcome: Outcome
) -> Steps:
    search = context.matcher.search
    pairs = ((name, patterns[each]) for name in data for each in patterns if search(each, name))
    return _apply_to_members(pairs, data, outcome)


def _additional_properties(
    context: Context, others: Any, data: Any, schema: Schema, outcome: Outcome
) -> Steps:
    named = schema.get("properties", ())
    patterns = schema.get("patternProperties", ())
    pairs = (
        (name, others)
        for name in data
        if name not in named and not any(context.matcher.search(each, name) for each in patterns)
    )
    return _apply_to_members(pairs, data, outcome)


def _property_names(context: Context, each: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    for name in data:
        outcome.add((yield each, name))


def _dependents(context: Context, needs: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    for name, needed in needs.items():
        if name in data and not isinstance(needed, list):
            outcome.add((yield needed, data))


def _unevaluated(context: Context, rest: Any, data: Any, _: Schema, outcome: Outcome) -> Steps:
    keys = data if isinstance(data, dict) else range(len(data))
    pairs = ((key, rest) for key in keys if key not in outcome.evaluated)
    return _apply_to_members(pairs, data, outcome)


# This table has the keywords for each type of data, in the order in which they are applied. The
# keywords under None come first, and apply to every type. The `unevaluated` keywords come last,
# because they depend on all the others.
APPLICATORS: Final[dict[str | None, dict[str, Applicator]]] = {
    None: {
        "$ref": _reference("$ref"),
        "$dynamicRef": _reference("$dynamicRef"),
        "$recursiveRef": _reference("$recursiveRef"),
        "allOf": _all_of,
        "anyOf": _any_of,
        "oneOf": _one_of,
        "not": _not,
        "if": _if,
    },
    "array": {
        "prefixItems": _prefix_items,
        "items": _items,
        "contains": _contains,
        "unevaluatedItems": _unevaluated,
    },
    "object": {
        "properties": _properties,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "propertyNames": _property_names,
        "dependentSchemas": _dependents,
        "dependencies": _dependents,
        "unevaluatedProperties": _unevaluated,
    },
}
