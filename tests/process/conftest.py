import ctypes
import os

import psutil
import pytest

PR_SET_CHILD_SUBREAPER = 36


def set_subreaper(on):
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_long(on), None, None, None) == 0


@pytest.fixture
def orphanage(temp_root):
    """Take init's place: whatever escapes becomes this process's child, dead or alive."""
    set_subreaper(True)
    yield
    while left := psutil.Process().children():
        for process in left:
            process.kill()
            os.waitpid(process.pid, 0)
    set_subreaper(False)
