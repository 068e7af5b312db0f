"""What each field of `Task` declares about itself.

The store, a resume, subagents and runners all derive their lists of fields from these rules, so a
new field cannot be left out of any list.
"""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

import attrs

_KEY: Final = "nursery_agents.rules"


class FieldRules(NamedTuple):
    """How the store, a resume, subagents and runners treat one field of `Task`.

    Attributes:
        stored: The names of the fields of `TaskRecord` that keep the value.
        fingerprinted: A change of the stored value makes a resume run the task again.
        inherited: A subagent has its parent's value, unless its task has a value of its own.
        needs: What a runner must honour if the field is in use.
        in_use: A function that tells whether a value asks anything of the runner.
        in_conversation: All turns of a conversation can share a value.
    """

    stored: tuple[str, ...]
    fingerprinted: bool
    inherited: bool
    needs: str | None
    in_use: Callable[[Any], bool]
    in_conversation: bool


def rules(
    *,
    stored: bool | tuple[str, ...],
    fingerprinted: bool,
    inherited: bool,
    needs: str | None,
    in_use: Callable[[Any], object] | None = None,
    in_conversation: bool = True,
) -> dict[str, Callable[["attrs.Attribute[Any]"], FieldRules]]:
    """Return the `metadata` of a field. The arguments are those of `FieldRules`.

    With `stored=True` the value is stored under the field's own name. Without `in_use`, every value
    but the field's default is in use.
    """
    if fingerprinted and not stored:
        raise TypeError("a fingerprint is made from stored fields, so the field must be stored")

    def complete(field: "attrs.Attribute[Any]") -> FieldRules:
        def is_in_use(value: object) -> bool:
            return value != field.default if in_use is None else bool(in_use(value))

        names = (field.name,) if stored is True else (stored or ())
        return FieldRules(names, fingerprinted, inherited, needs, is_in_use, in_conversation)

    return {_KEY: complete}


def rules_by_name(task_class: type[Any]) -> dict[str, FieldRules]:
    """Return the rules of every field. Raises `TypeError` for a field that declares none."""
    found = {}
    for field in attrs.fields(task_class):
        if _KEY not in field.metadata:
            raise TypeError(f"{task_class.__name__}.{field.name} needs metadata=rules(...)")
        found[field.name] = field.metadata[_KEY](field)
    return found
