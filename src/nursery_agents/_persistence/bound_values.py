"""Digests of the values that a task's Python functions are bound to.

A function may be bound to a value by `partial`, a closure, a default or `self`. Two tasks may
differ in nothing else, and a resume must still tell them apart.
"""

import dataclasses
import datetime
import dis
import inspect
import numbers
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any, Final, NamedTuple

import attrs

from .._secrets.detection import without_secret
from .._tools.pydantic_support.recognition import fields_of
from .._values.identity import digest

_MAX_DEPTH: Final = 20
_MAX_REMEMBERED: Final = 256
# The `repr` of a value of these types says all about the value.
_SCALAR_TYPES: Final = (
    numbers.Number,
    bytes,
    PurePath,
    Enum,
    range,
    datetime.date,
    datetime.timedelta,
)


class Reading(NamedTuple):
    """What has been read of some bound values, as digests.

    Attributes:
        fixed: Stands for the texts, numbers and other values that cannot change.
        contents: Stands for what is in lists, dicts, sets and records. None if all are empty.
        has_hidden_state: Some value is, or has, an object that cannot be read.
    """

    fixed: str
    contents: str | None = None
    has_hidden_state: bool = False


class BoundValues:
    """Reads the values that the functions of one map's tasks are bound to.

    A container that the tasks share is read once, before any of their children can have changed it.
    """

    def __init__(self) -> None:
        self._first_seen: OrderedDict[int, tuple[object, Reading]] = OrderedDict()

    def read(self, functions: Iterable[tuple[str, Callable[..., object]]]) -> Reading:
        """Return one reading of all these functions, each of which comes with its name."""
        named: list[tuple[str, object]] = []
        for name, function in functions:
            named += [(name, function), *_code_of_lambda(function)]
        return self._read_all(named, (), remembers=True)

    def _read_all(
        self, named: Iterable[tuple[str, object]], above: tuple[int, ...], *, remembers: bool
    ) -> Reading:
        read = self._remembered if remembers else self._read
        readings = [(name, read(name, value, above)) for name, value in named]
        contents = [(name, each.contents) for name, each in readings if each.contents]
        return Reading(
            digest([(name, each.fixed) for name, each in readings]),
            digest(contents) if contents else None,
            any(each.has_hidden_state for _, each in readings),
        )

    def _remembered(self, name: str, value: object, above: tuple[int, ...]) -> Reading:
        """Return the reading from the first time that this very object was seen."""
        if isinstance(value, str):  # The same text may be a secret under only one of its names.
            return self._read(name, value, above)
        if id(value) not in self._first_seen:
            self._first_seen[id(value)] = (value, self._read(name, value, above))
        self._first_seen.move_to_end(id(value))
        _, reading = self._first_seen[id(value)]
        if len(self._first_seen) > _MAX_REMEMBERED:
            self._first_seen.popitem(last=False)
        return reading

    def _read(self, name: str, value: object, above: tuple[int, ...]) -> Reading:
        """Read a value. `above` has the ids of the objects that contain it, to detect a cycle."""
        kind = type(value).__qualname__
        inside = (*above, id(value))
        if isinstance(value, str):
            return Reading(without_secret(name, value))
        if value is None or isinstance(value, _SCALAR_TYPES) or kind == "UUID":
            return Reading(repr(value))
        if inspect.isclass(value) or inspect.ismodule(value) or inspect.isbuiltin(value):
            return Reading(value.__name__)
        if id(value) in above or len(above) > _MAX_DEPTH:
            return Reading(kind, has_hidden_state=id(value) not in above)
        if isinstance(value, partial | FunctionType) or inspect.ismethod(value):
            return self._read_all(_bound(value), inside, remembers=True)
        items = _items(name, value)
        if items is None:
            return Reading(kind, has_hidden_state=True)
        reading = self._read_all(items, inside, remembers=False)
        if isinstance(value, tuple | frozenset):
            return reading
        is_empty = all(isinstance(each, list | dict | set) and not each for _, each in items)
        contents = None if is_empty else digest([reading.fixed, reading.contents])
        is_model = bool(fields_of(type(value))) and not dataclasses.is_dataclass(value)
        # A Pydantic model may have private attributes and extra fields.
        return Reading(kind, contents, reading.has_hidden_state or is_model)


def _code_of_lambda(function: object) -> Iterator[tuple[str, object]]:
    """Yield a digest of the code if a task's function is a lambda, as all lambdas have one name."""
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, FunctionType) and function.__name__ == "<lambda>":
        yield "code", _digest_of_code(function.__code__)


@lru_cache(maxsize=256)
def _digest_of_code(code: CodeType) -> str:
    """Return a digest that is the same wherever the code stands, under one version of Python."""
    steps = [(step.opname, _operand(step.argval)) for step in dis.get_instructions(code)]
    return digest([steps, [*map(_operand, code.co_consts)]])  # Keywords may be in no step.


def _operand(value: object) -> object:
    if isinstance(value, CodeType):
        return _digest_of_code(value)
    if isinstance(value, frozenset):  # The order of a set differs from process to process.
        return sorted(map(repr, value))
    return without_secret("", repr(value))


def _bound(function: Any) -> Iterator[tuple[str, object]]:
    """Yield the name and the value of each thing that a function is bound to."""
    if isinstance(function, partial):
        code = getattr(function.func, "__code__", None)
        first = 1 if inspect.ismethod(function.func) else 0  # A method's `self` is already bound.
        names = code.co_varnames[first : code.co_argcount] if code else ()
        yield "function", function.func
        for index, value in enumerate(function.args):
            yield names[index] if index < len(names) else "", value
        yield from sorted(function.keywords.items())
    elif inspect.ismethod(function):
        yield from (("function", function.__func__), ("self", function.__self__))
    else:
        code = function.__code__
        yield "name", function.__name__
        names = code.co_varnames[: code.co_argcount]
        yield from zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
        yield from sorted((function.__kwdefaults__ or {}).items())
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                if name not in _assigned_by(code):
                    yield name, cell.cell_contents


@lru_cache(maxsize=256)
def _assigned_by(code: CodeType) -> frozenset[str]:
    """Return a function's `nonlocal` variables, which are its state and no part of the task."""
    steps = dis.get_instructions(code)
    return frozenset(step.argval for step in steps if step.opname == "STORE_DEREF")


def _items(name: str, value: Any) -> list[tuple[str, object]] | None:
    """Return the named items of a container or a record, or None for any other object."""
    if isinstance(value, dict):
        keys = [
            (key, str(key)) for key in list(value) if isinstance(key, (str, *_SCALAR_TYPES, tuple))
        ]
        return sorted(((text, value[key]) for key, text in keys), key=lambda item: item[0])
    if isinstance(value, set | frozenset):
        return [(name, each) for each in sorted(value, key=repr)]
    if isinstance(value, list | tuple):
        return [(name, each) for each in value]
    if type(value).__module__.partition(".")[0] in ("trio", "nursery_agents"):
        return None  # The fields of a nursery or a channel say what is going on, not what is asked.
    if attrs.has(type(value)):
        names = [field.name for field in attrs.fields(type(value))]
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif fields_of(type(value)):
        return [(each, vars(value).get(each)) for each in fields_of(type(value))]
    else:
        return None
    return [(each, getattr(value, each, None)) for each in names]
