import threading

import pytest


@pytest.fixture(autouse=True)
def no_thread_is_left(request):
    """A test that itself runs under trio is left out, since its own workers stay for a while."""
    before = set(threading.enumerate())
    yield
    if request.node.get_closest_marker("trio") is None:
        assert set(threading.enumerate()) - before == set()
