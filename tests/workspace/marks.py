"""Marks for parameters. They are not in `support`, which programs import without needing pytest."""

import pytest


def extended(*values):
    """A case that only `make test-all` runs."""
    return pytest.param(*values, marks=pytest.mark.extended)
