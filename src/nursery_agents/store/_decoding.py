"""Turning a store's JSON into values, including the JSON that a later version has written.

A later version may add names and fields without a new schema version. They are read as follows:

    a stop reason       `StopReason.UNKNOWN`, beside the state that was stored
    a terminal state    `State.UNKNOWN`
    a live state        `State.RUNNING`
    an event type       an `Activity` with that name
    a provider's error  the kind "other"
    a field             ignored

The stored text is never changed, so the later version still reads what it wrote.
"""

from collections.abc import Callable
from functools import lru_cache
from types import NoneType, UnionType
from typing import Any, Final, TypeAlias, TypeVar, cast, get_args, get_origin

import attrs
import cattrs

from .._values import events
from .._values.identity import Identity
from .._values.lifecycle import State, StopReason
from .._values.policies import Budget
from .._values.provider_errors import Kind
from .._values.refusals import provider_error_in
from .._values.result import Result
from .._values.task_record import TaskRecord
from .._values.timeouts import Timeouts
from .._values.usage import NO_USAGE, Usage
from ._status import ChildStatus

_T = TypeVar("_T")
_Hook: TypeAlias = Callable[[Any, Any], Any]
_STATES: Final = {state.value: state for state in State}
_STOP_REASONS: Final = {reason.value: reason for reason in StopReason}
_EVENT_CLASSES: Final = {attrs.fields(kind).type.default: kind for kind in get_args(events.Event)}
_TIMEOUT_NAMES: Final = frozenset(attrs.fields_dict(Timeouts))
# Most children of a batch have the same texts in these fields of their statuses.
_OFTEN_ALIKE: Final = ("context", "cwd", "runtime", "batch", "model", "harness")

_CONVERTER: Final = cattrs.Converter(detailed_validation=False)
_CONVERTER.register_structure_hook(
    StopReason, lambda name, _: _STOP_REASONS.get(name, StopReason.UNKNOWN)
)
_CONVERTER.register_structure_hook_func(
    lambda hint: hint is Kind, lambda name, _: name if name in get_args(Kind) else "other"
)
# The hooks below do what cattrs's own hooks do. Those look up the hook of each item anew, which
# takes half of the time to read a large batch.
_CONVERTER.register_structure_hook(State, lambda name, _: _STATES[name])
_CONVERTER.register_structure_hook_func(
    lambda hint: hint == dict[str, Any], lambda fields, _: dict(fields.items())
)


_structure_usage: Final = _CONVERTER.get_structure_hook(Usage)
_NO_USAGE_FIELDS: Final = attrs.asdict(NO_USAGE)
# Nearly every child has no usage of subagents, and one value serves for all such children.
_CONVERTER.register_structure_hook(
    Usage,
    lambda fields, _: NO_USAGE if fields == _NO_USAGE_FIELDS else _structure_usage(fields, Usage),
)


def _is_optional(hint: Any) -> bool:
    return get_origin(hint) is UnionType and get_args(hint)[1:] == (NoneType,)


def _is_tuple_of_any_length(hint: Any) -> bool:
    return get_origin(hint) is tuple and get_args(hint)[1:] == (...,)


@_CONVERTER.register_structure_hook_factory(_is_optional)
def _optional_hook(hint: Any) -> _Hook:
    kind = get_args(hint)[0]
    hook = _CONVERTER.get_structure_hook(kind)
    return lambda value, _: None if value is None else hook(value, kind)


@_CONVERTER.register_structure_hook_factory(_is_tuple_of_any_length)
def _tuple_hook(hint: Any) -> _Hook:
    kind = get_args(hint)[0]
    hook = _CONVERTER.get_structure_hook(kind)
    return lambda items, _: tuple([hook(item, kind) for item in items])


@lru_cache(maxsize=256)
def _shared(text: str) -> str:
    """Return an equal text that was decoded lately, so that a large batch holds the text once."""
    return text


def decode_as(kind: type[_T], fields: dict[str, Any]) -> _T:
    """Decode a value that has no state and no timeouts in it."""
    return _CONVERTER.structure(fields, kind)


def decode_status(fields: dict[str, Any]) -> ChildStatus:
    _replace_unknown_states(fields)
    for name in _OFTEN_ALIKE:
        if name in fields:
            fields[name] = _shared(fields[name])
    return _CONVERTER.structure(fields, ChildStatus)


def decode_result(fields: dict[str, Any]) -> Result[Any]:
    _replace_unknown_states(fields)
    _drop_unknown_timeouts(fields["task"])
    result = _CONVERTER.structure(fields, Result)
    if "provider_error" in fields:
        return result
    # A result of schema 1 has only the error's text.
    found = provider_error_in(result.stop_reason, result.error, result.transitions[-1].at)
    return attrs.evolve(result, provider_error=found)


def decode_task(fields: dict[str, Any]) -> TaskRecord:
    _drop_unknown_timeouts(fields)
    return _CONVERTER.structure(fields, TaskRecord)


def decode_identity(fields: dict[str, Any]) -> Identity:
    fields["parts"] = {_shared(name): _shared(each) for name, each in dict(fields["parts"]).items()}
    fields["cell_names"] = map(_shared, fields.get("cell_names", ()))
    return _CONVERTER.structure(fields, Identity)


def decode_budget(fields: dict[str, Any]) -> Budget:
    return _CONVERTER.structure(fields, Budget)


def decode_usage(fields: dict[str, Any]) -> Usage:
    return _CONVERTER.structure(fields, Usage)


def decode_event(fields: dict[str, Any]) -> events.Event:
    kind = _EVENT_CLASSES.get(fields["type"])
    if kind is None:
        return events.Activity(child_id=fields["child_id"], at=fields["at"], name=fields["type"])
    if kind is events.StateChanged:
        _replace_unknown_state(fields, has_ended=fields["stop_reason"] is not None)
    return cast("events.Event", _CONVERTER.structure(fields, kind))


def _replace_unknown_states(fields: dict[str, Any]) -> None:
    """Mend the states of a status or a result. Only a child that has ended has a stop reason."""
    has_ended = fields["stop_reason"] is not None
    _replace_unknown_state(fields, has_ended=has_ended)
    *earlier, latest = fields["transitions"]
    for transition in earlier:
        _replace_unknown_state(transition, has_ended=False)
    _replace_unknown_state(latest, has_ended=has_ended)


def _replace_unknown_state(fields: dict[str, Any], *, has_ended: bool) -> None:
    if fields["state"] not in _STATES:
        fields["state"] = State.UNKNOWN if has_ended else State.RUNNING


def _drop_unknown_timeouts(task: dict[str, Any]) -> None:
    """Drop the fields that `Timeouts` lacks. cattrs would keep them, as they are in a dict."""
    timeouts = dict(task["timeouts"])
    task["timeouts"] = {name: timeouts[name] for name in timeouts if name in _TIMEOUT_NAMES}
