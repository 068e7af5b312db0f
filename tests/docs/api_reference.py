"""Writes docs/api.md from the code: `python -m tests.docs.api_reference`."""

import enum
import inspect
import typing
from pathlib import Path

import attrs
import docstring_parser

import nursery_agents
from nursery_agents import batch, events, runners, store, testing

PAGE = Path(__file__).parents[2] / "docs/api.md"
MODULES = {
    nursery_agents: "[The library](library.md) explains most of these.",
    events: "See [events](library.md#events).",
    runners: "See [runners](runners.md), [Ray](ray.md) and [writing one](architecture.md"
    "#writing-a-runner).",
    store: "See [the store](store.md).",
    batch: "See [the report](report.md).",
    testing: "See [testing](testing.md).",
}
INTRODUCTION = """\
# API reference

This is the whole public API, and later releases only add to it. All else is private. `help()` on a
name gives its types, each argument's meaning, and what it does under cancellation. The
arguments of a class of plain data are also its attributes.
"""
# The library makes these, so their constructors are no part of the API.
HANDED_OUT = {"Child", "Conversation", "EventStream", "Results", "ScriptedModel", "Supervisor"}


def summary(thing):
    return " ".join((thing.__doc__ or "").strip().split("\n\n")[0].split())


def default_of(parameter):
    if (value := parameter.default) is parameter.empty:
        return ""
    return (
        "=..." if isinstance(value, frozenset | type) or value is attrs.NOTHING else f"={value!r}"
    )


def signature(function):
    fields = attrs.fields(function) if attrs.has(function) else ()
    private = {"self", *(field.alias for field in fields if field.name.startswith("_"))}
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in private:
            words += ["*"] * (parameter.kind is parameter.KEYWORD_ONLY and "*" not in words)
            stars = "**" * (parameter.kind is parameter.VAR_KEYWORD)
            words.append(stars + parameter.name + default_of(parameter))
    return f"({', '.join(words)})"


def entry(name, function):
    waits = "await " * inspect.iscoroutinefunction(function)
    return f"`{waits}{name}{signature(function)}`", summary(function)


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def describe_class(name, kind):
    members = {key: value for key, value in vars(kind).items() if not key.startswith("_")}
    readable = [key for key, value in members.items() if isinstance(value, property)]
    head, text = name, summary(kind)
    if issubclass(kind, enum.Enum):
        text += f" Members: {quoted(kind.__members__)}."
    elif issubclass(kind, Exception):
        head += f"({kind.__base__.__name__})"
    elif name not in HANDED_OUT and not inspect.isabstract(kind):
        head += signature(kind)
    if not attrs.has(kind):
        notes = docstring_parser.parse(kind.__doc__).params
        readable += [n for p in notes if p.args[0] == "attribute" for n in p.arg_name.split(", ")]
    yield f"`{head}`", text + f" Attributes: {quoted(readable)}." * bool(readable)
    for key, value in members.items():
        if inspect.isfunction(value) and not hasattr(kind.__base__, key):
            yield entry(f"{name}.{key}", value)


def describe(module, name):
    thing = getattr(module, name)
    if module is not nursery_agents and name in nursery_agents.__all__:
        yield f"`{name}`", "As above."
    elif inspect.isclass(thing):
        yield from describe_class(name, thing)
    elif inspect.isfunction(thing):
        yield entry(name, thing)
    elif typing.get_args(thing):
        yield f"`{name}`", "A type alias."


def render():
    parts = [INTRODUCTION]
    for module, pointer in MODULES.items():
        rows = [row for name in module.__all__ for row in describe(module, name)]
        table = "".join(f"| {name} | {text} |\n" for name, text in rows)
        parts.append(f"## {module.__name__}\n\n{pointer}\n\n| Name | Summary |\n|---|---|\n{table}")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(render())
