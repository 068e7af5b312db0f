"""The system's resource limits: sharing out descriptors, and naming the limit behind an error."""

import errno
import os
import re
import sys
from contextlib import suppress
from typing import Final

from .._util.slots import Slots, slots_by_depth
from .._util.trio_run import once_per_run

if sys.platform != "win32":
    import resource

# Children leave this many descriptors to the application, the store and the keeper server.
_SPARE_DESCRIPTORS: Final = 48
_FEWEST_DESCRIPTORS: Final = 16  # This admits any one child, even if it may then fail.
_LONGEST_MESSAGE: Final = 2000  # A longer line is source code, even with no caret below it.


def _error_pattern(codes: list[int], *phrases: str) -> re.Pattern[str]:
    """Return a pattern for the messages and names of these error codes, and for the phrases."""
    words = [*map(os.strerror, codes), *(rf"\b{errno.errorcode[code]}\b" for code in codes)]
    return re.compile("|".join([*words, *phrases]))


# These match the errors as Python and Node word them.
_SYSTEM_FILES: Final = _error_pattern([errno.ENFILE])
_FILES: Final = _error_pattern([errno.EMFILE, errno.ETOOMANYREFS])
_PROCESSES: Final = _error_pattern([errno.EAGAIN], "thread_create")
_MEMORY: Final = _error_pattern(
    [errno.ENOMEM], "out of memory", "MemoryError", "bad_alloc", r"\bOOM\b"
)


def descriptor_limit() -> int:
    """Return the soft limit on open files."""
    return _as_number(resource.getrlimit(resource.RLIMIT_NOFILE)[0])


def highest_descriptor_limit() -> int:
    """Return the hard limit on open files, to which Node raises its own soft limit."""
    return _as_number(resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def descriptors() -> Slots:
    """Return a slot for each descriptor that children may open.

    The free descriptors are counted anew whenever no child holds or awaits a slot. So join the
    slots before the next checkpoint, or another call may have replaced them.
    """
    budgets = _budgets()
    limit = descriptor_limit()
    if limit not in budgets or budgets[limit].is_unused:
        in_use = 0
        with suppress(OSError):  # Listing the descriptors needs a free descriptor.
            in_use = len(os.listdir("/dev/fd"))
        budgets[limit] = Slots(max(limit - in_use - _SPARE_DESCRIPTORS, _FEWEST_DESCRIPTORS))
    return budgets[limit]


def descriptors_in_reserve(depth: int) -> Slots:
    """Return slots for subagents at this depth, which come out of the spare descriptors.

    Parents that wait for these subagents may hold all other descriptors.
    """
    return _reserves()[depth]


def name_limit(error: str, stderr: str = "") -> str:
    """Return `error`, with advice added if `error` or `stderr` shows that a limit was hit."""
    text = f"{error}\n{_without_source_code(stderr)}"
    if _SYSTEM_FILES.search(text):
        limit = "the system's limit on open files (fs.file-max) was reached"
    elif _FILES.search(text):
        limit = f"the limit on open files was reached (ulimit -n is {descriptor_limit()})"
    elif _PROCESSES.search(text):
        limit = "the limit on processes and threads was reached (ulimit -u, or pids.max)"
    elif _MEMORY.search(text):
        limit = "memory ran out (ulimit -v, memory.max, or Node's --max-old-space-size)"
    elif "by signal 9" in error:
        return f"{error}\nThe kernel sends that signal when memory runs out (memory.max, or RAM)."
    else:
        return error
    return f"{error}\nMost likely {limit}. Raise it, or lower max_concurrency."


def _without_source_code(stderr: str) -> str:
    """Remove the source code that Node quotes, since one line of a bundle names many errors.

    Node prints the line that threw above a caret, but omits the caret if the line is very long.
    """
    lines = stderr.splitlines()
    return "\n".join(
        line
        for line, below in zip(lines, [*lines[1:], ""], strict=False)
        if len(line) <= _LONGEST_MESSAGE and set(below.strip()) != {"^"}
    )


def _as_number(limit: int) -> int:
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit


@once_per_run
def _budgets() -> dict[int, Slots]:
    """Return the slots for descriptors, by the limit under which they were counted."""
    return {}


@once_per_run
def _reserves() -> dict[int, Slots]:
    return slots_by_depth(_FEWEST_DESCRIPTORS)
