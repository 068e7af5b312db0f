"""Choosing which of the two local runners a costly test uses in `make test`."""

import pytest

from nursery_agents.runners import SdkRunner, SubprocessRunner


def sampled_on(sample):
    """Give a test each runner class as `kind`, and leave all but `sample` to `make test-all`."""
    kinds = [
        pytest.param(kind, marks=() if kind is sample else pytest.mark.extended)
        for kind in (SubprocessRunner, SdkRunner)
    ]
    return pytest.mark.parametrize("kind", kinds)
