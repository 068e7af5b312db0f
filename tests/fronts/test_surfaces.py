"""`aio` and `sync` have the names and signatures of the trio form."""

import inspect
import re
import typing

import pytest

import nursery_agents
from nursery_agents import aio, store, sync, testing

ORIGINALS = {name: getattr(nursery_agents, name) for name in nursery_agents.__all__} | {
    "Store": store.Store,
    "open_scripted_model": testing.open_scripted_model,
}
PROTOCOLS = {"__aenter__", "__aexit__", "__aiter__", "__anext__", "__fspath__"}
BLOCKING = {"__enter__": "__aenter__", "__exit__": "__aexit__"}
BLOCKING |= {"__iter__": "__aiter__", "__next__": "__anext__"}
# These names have async methods, but are no part of a program's use of a supervisor.
FOR_RUNNERS = {"ChildRunner"}


def describe_type(annotation, front):
    """Return a type as text, with no module names, and as it is in blocking code for `sync`."""
    text = re.sub(r"\b(?:\w+\.)+", "", inspect.formatannotation(annotation))
    if front is sync:
        text = re.sub(r"^Iterable(.*) \| AsyncIterable\1$", r"Iterable\1", text).replace(
            "Async", ""
        )
    return text


def describe(member, front):
    if isinstance(member, property):
        return describe_type(typing.get_type_hints(member.fget)["return"], front)
    signature = inspect.signature(member)
    hints = typing.get_type_hints(member)
    returned = describe_type(hints["return"], front)
    if inspect.isasyncgenfunction(inspect.unwrap(member)):
        returned = re.sub(r"^(Async)?Iterator", r"Abstract\1ContextManager", returned)
    return (
        inspect.iscoroutinefunction(member) and front is not sync,
        [
            (each.name, each.kind, each.default, describe_type(hints.get(each.name), front))
            for each in signature.parameters.values()
        ],
        returned,
    )


def members_of(kind):
    names = {BLOCKING.get(name, name) for name in dir(kind)}
    return {name for name in names if name in PROTOCOLS or not name.startswith("_")}


def waits(thing):
    """Return whether a public name needs an event loop, and so needs a front."""
    members = [getattr(thing, name, None) for name in members_of(thing) if inspect.isclass(thing)]
    return any(
        inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(inspect.unwrap(each))
        for each in [thing, *members]
        if inspect.isfunction(each)
    )


@pytest.mark.parametrize("front", [aio, sync], ids=lambda front: front.__name__)
def test_the_three_surfaces_are_equal(front):
    needed = {name for name, thing in ORIGINALS.items() if waits(thing)} - FOR_RUNNERS
    assert set(front.__all__) == needed | {"Conversation"}
    for name in front.__all__:
        ours, original = getattr(front, name), ORIGINALS[name]
        assert (ours.__module__, bool(ours.__doc__)) == (front.__name__, True)
        if inspect.isfunction(original):
            assert describe(ours, front) == describe(original, front), name
            continue
        members = members_of(original) | ({"path"} if name == "Store" else set())
        assert members_of(ours) == members, name
        for member in members_of(original) - PROTOCOLS:
            mine, theirs = getattr(ours, member), getattr(original, member)
            assert describe(mine, front) == describe(theirs, front), f"{name}.{member}"
            assert inspect.iscoroutinefunction(mine) == (
                front is aio and inspect.iscoroutinefunction(theirs)
            )
            assert mine.__doc__
    assert inspect.signature(front.Store) == inspect.signature(store.Store)
