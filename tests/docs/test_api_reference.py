"""The generated reference is up to date, and explains the whole public API."""

import inspect

import pytest

from nursery_agents import State, StopReason
from tests.docs import api_reference

PUBLIC = [getattr(module, name) for module in api_reference.MODULES for name in module.__all__]


def test_the_reference_is_that_of_the_code():
    page = api_reference.PAGE.read_text()
    assert api_reference.render() == page, "run `python -m tests.docs.api_reference`"


def test_every_public_class_and_function_is_explained():
    things = [each for each in PUBLIC if inspect.isclass(each) or inspect.isfunction(each)]
    assert things
    assert [each for each in things if not api_reference.parse(each).description] == []


@pytest.mark.parametrize("kind", [State, StopReason])
def test_every_state_and_stop_reason_is_explained(kind):
    meanings = api_reference.meanings_of_members(kind)
    assert [member for member, meaning in meanings.items() if not meaning] == []
