"""Writes docs/api.md from the docstrings: `python -m tests.docs.api_reference`."""

import enum
import inspect
import typing
from pathlib import Path

import attrs
import docstring_parser

import nursery_agents
from nursery_agents import StopReason, aio, batch, events, otel, runners, store, sync, testing

PAGE = Path(__file__).parents[2] / "docs/api.md"
MODULES = {
    nursery_agents: "[The library](library.md) shows how to use these names.",
    events: "Each event has its `type`, a `child_id`, and the time `at` in seconds since the "
    "epoch. See [events](library.md#events-and-logs).",
    runners: "See [runners](runners.md) and [writing a runner](runners.md#writing-a-runner).",
    store: "See [the store](services.md#the-store).",
    batch: "See [the report](cli.md#the-report).",
    testing: "See [testing](testing.md).",
    otel: "See [tracing](services.md#tracing).",
    aio: "See [asyncio](library.md#asyncio). These names have the signatures of their "
    "namesakes above, and run under asyncio:",
    sync: "The same names block, and take `with` and `for` in place of `async with` and "
    "`async for`:",
}
FRONTS = (aio, sync)
INTRODUCTION = """\
# API reference

This page is generated from the docstrings. It has the whole public API, and later releases only add
to it. Everything else is private. The arguments of a class of plain data are also its attributes,
and `help()` shows their types.
"""
# The library makes the instances of these classes, so their constructors are no part of the API.
HANDED_OUT = {
    "Child",
    "Conversation",
    "EventStream",
    "Group",
    "Override",
    "Results",
    "ScriptedModel",
    "Services",
    "Supervisor",
}


def parse(thing):
    return docstring_parser.parse(thing.__doc__ or "", docstring_parser.Style.GOOGLE)


def one_line(text):
    return " ".join((text or "").split())


def quoted(names):
    return ", ".join(f"`{name}`" for name in names)


def notes_on(thing, section):
    """Return the names and the meaning of each entry of a section, "param" or "attribute"."""
    return [
        (note.arg_name.split(", "), one_line(note.description))
        for note in parse(thing).params
        if note.args[0] == section
    ]


def table(headings, rows):
    """Return a Markdown table, or an empty string if there are no rows."""
    if not rows:
        return ""
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def table_of_notes(heading, notes):
    return table([heading, "Meaning"], [(quoted(names), meaning) for names, meaning in notes])


def default_of(parameter):
    value = parameter.default
    if value is parameter.empty:
        return ""
    if value is attrs.NOTHING or isinstance(value, frozenset | type) or attrs.has(type(value)):
        return "=..."
    return f"={value!r}"


def signature(name, function):
    """Return the call of a function or a class, without types and private arguments."""
    fields = attrs.fields(function) if attrs.has(function) else ()
    private = {"self", *(field.alias for field in fields if field.name.startswith("_"))}
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in private:
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        stars = "**" if parameter.kind is parameter.VAR_KEYWORD else ""
        words.append(stars + parameter.name + default_of(parameter))
    prefix = "await " if inspect.iscoroutinefunction(function) else ""
    return f"`{prefix}{name}({', '.join(words)})`"


def explanation(thing):
    """Yield a docstring's prose, its arguments and its exceptions."""
    docstring = parse(thing)
    yield (docstring.description or "").strip()
    yield table_of_notes("Argument", notes_on(thing, "param"))
    if docstring.returns is not None:
        yield f"Returns: {one_line(docstring.returns.description)}"
    raised = [([each.type_name], one_line(each.description)) for each in docstring.raises]
    yield table_of_notes("Raises", raised)


def meanings_of_members(kind):
    """Return what the `Attributes` of an enum's docstring say of each member."""
    by_name = {name: text for names, text in notes_on(kind, "attribute") for name in names}
    return {member: by_name.get(member.name, "") for member in kind}


def table_of_members(kind):
    meanings = meanings_of_members(kind).items()
    if kind is StopReason:
        rows = [(f"`{reason}`", f"`{reason.state}`", text) for reason, text in meanings]
        return table(["Stop reason", "State", "Meaning"], rows)
    return table(["Value", "Meaning"], [(f"`{member}`", text) for member, text in meanings])


def describe_class(name, kind):
    members = {key: value for key, value in vars(kind).items() if not key.startswith("_")}
    is_enum = issubclass(kind, enum.Enum)
    if issubclass(kind, Exception):
        yield f"A subclass of `{kind.__base__.__name__}`."
    elif not is_enum and name not in HANDED_OUT and not inspect.isabstract(kind):
        yield signature(name, kind)
    yield from explanation(kind)
    attributes = []
    if is_enum:
        yield table_of_members(kind)
    else:
        attributes += notes_on(kind, "attribute")
    for key, value in members.items():
        if isinstance(value, property):
            attributes.append(([key], one_line(value.__doc__)))
    yield table_of_notes("Attribute", attributes)
    for key, value in members.items():
        if inspect.isfunction(value) and not hasattr(kind.__base__, key):
            yield f"#### {name}.{key}"
            yield signature(key, value)
            yield from explanation(value)


def describe_alias(alias):
    choices = typing.get_args(alias)
    if all(attrs.has(choice) for choice in choices):
        return f"A type alias for any of {quoted(choice.__name__ for choice in choices)}."
    return "A type alias."


def describe(module, name):
    """Yield the blocks of Markdown for one public name."""
    thing = getattr(module, name)
    if module is not nursery_agents and name in nursery_agents.__all__:
        return  # The package's own section has this name.
    if module is nursery_agents and inspect.ismodule(thing):
        return  # The module has a section of its own.
    yield f"### {name}"
    if inspect.isclass(thing):
        yield from describe_class(name, thing)
    elif inspect.isfunction(thing):
        yield signature(name, thing)
        yield from explanation(thing)
    else:
        yield describe_alias(thing)


def render():
    blocks = [INTRODUCTION.strip()]
    for module, pointer in MODULES.items():
        blocks += [f"## {module.__name__}", pointer]
        if module in FRONTS:
            blocks.append(f"{quoted(module.__all__)}.")
            continue
        for name in module.__all__:
            blocks += describe(module, name)
    return "\n\n".join(block for block in blocks if block) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render())
