import os

import pytest

from nursery_agents._secrets.detection import find_secrets


@pytest.fixture(autouse=True)
def no_inherited_secrets(temp_root, monkeypatch):
    """A secret in the developer's environment would add a check to every worktree's task."""
    for name in {name for _, name in find_secrets(os.environ)}:
        monkeypatch.delenv(name)
