"""The mark for cases that CI leaves to `make test-exhaustive`.

Such a case only combines values, or repeats a test with a seed or a size, of which `make test-all`
already runs each value.
"""

import itertools

import pytest

from tests.support import NEWEST, OLDEST


def exhaustive(*values, **options):
    """A case that only `make test-exhaustive` runs."""
    return pytest.param(*values, marks=[pytest.mark.extended, pytest.mark.exhaustive], **options)


def extended_if(is_in_turn, *values, **options):
    """A case that `make test-all` runs if it is in turn, and otherwise an exhaustive case."""
    if is_in_turn:
        return pytest.param(*values, marks=pytest.mark.extended, **options)
    return exhaustive(*values, **options)


def other_versions(kinds, turn):
    """Yield whether it is in turn, the version and the runner, for the oldest and the newest Pi.

    Each version is in turn on one of the two runners, and the next `turn` swaps the runners.
    """
    for (row, version), (column, kind) in itertools.product(
        enumerate((OLDEST, NEWEST)), enumerate(kinds)
    ):
        yield (row + column + turn) % 2 == 0, version, kind
