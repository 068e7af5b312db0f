"""The copy of the environment follows every change."""

import os

from nursery_agents._util.environ import current_environment


def test_the_copy_is_the_same_object_until_a_variable_changes(monkeypatch):
    first = current_environment()
    assert current_environment() is first
    for value in ("a", "b", "\udcff"):
        monkeypatch.setenv("CHANGING", value)
        assert current_environment() == dict(os.environ)
    monkeypatch.delenv("CHANGING")
    assert current_environment() == first
    monkeypatch.setattr(os, "environ", {"ONLY": "this"})
    assert current_environment() == {"ONLY": "this"}
