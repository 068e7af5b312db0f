"""What each field of `Task` declares about itself.

The store, a resume, subagents and runners all derive their lists of fields from these rules, so a
new field cannot be left out of any list.
"""

from collections.abc import Callable, Mapping
from functools import partial
from operator import ne
from typing import Any, Final, NamedTuple

import attrs

_KEY: Final = "nursery_agents.rules"


class FieldRules(NamedTuple):
    """How the store, a resume, subagents and runners treat one field of `Task`.

    Attributes:
        stored: The names of the fields of `TaskRecord` that keep the value.
        fingerprinted: A change of the stored value makes a resume run the task again.
        inherited: A subagent has its parent's value, unless its task has a value of its own.
        needs: For each thing that a runner may have to honour, a function that tells whether a
            value asks for that thing.
        in_conversation: All turns of a conversation can share a value.
    """

    stored: tuple[str, ...]
    fingerprinted: bool
    inherited: bool
    needs: Mapping[str, Callable[[Any], object]]
    in_conversation: bool


def rules(
    *,
    stored: bool | tuple[str, ...],
    fingerprinted: bool,
    inherited: bool,
    needs: str | Mapping[str, Callable[[Any], object]] | None,
    in_conversation: bool = True,
) -> dict[str, Callable[["attrs.Attribute[Any]"], FieldRules]]:
    """Return the `metadata` of a field. The arguments are those of `FieldRules`.

    With `stored=True` the value is stored under the field's own name. If `needs` is a name, every
    value but the field's default needs that of a runner.
    """
    if fingerprinted and not stored:
        raise TypeError("a fingerprint is made from stored fields, so the field must be stored")

    def complete(field: "attrs.Attribute[Any]") -> FieldRules:
        names = (field.name,) if stored is True else (stored or ())
        if isinstance(needs, str):
            by_need: Mapping[str, Callable[[Any], object]] = {needs: partial(ne, field.default)}
        else:
            by_need = needs or {}
        return FieldRules(names, fingerprinted, inherited, by_need, in_conversation)

    return {_KEY: complete}


def rules_by_name(task_class: type[Any]) -> dict[str, FieldRules]:
    """Return the rules of every field. Raises `TypeError` for a field that declares none."""
    found = {}
    for field in attrs.fields(task_class):
        if _KEY not in field.metadata:
            raise TypeError(f"{task_class.__name__}.{field.name} needs metadata=rules(...)")
        found[field.name] = field.metadata[_KEY](field)
    return found
