"""The exceptions and argument checks with which a caller's mistake is refused at the call.

Each `require_` function raises `TypeError` or `ValueError`, with the argument's name in the text.
"""

from .public import public_in


@public_in("nursery_agents")
class SupervisorClosedError(RuntimeError):
    """The supervisor takes no more work, because it was shut down or its block has ended."""


@public_in("nursery_agents")
class ChildFinishedError(RuntimeError):
    """The child has settled or is being stopped, so it takes no more messages."""


def require_count(name: str, value: object, minimum: int = 1) -> int:
    """Return `value` if it is an int of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return value


def require_number(name: str, value: object, unit: str) -> float:
    """Return `value` if it is an int or a float."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of {unit}, not {value!r}")
    return value


def require_seconds(name: str, value: object) -> float:
    """Return `value` if it is a number from 0 to infinity."""
    seconds = require_number(name, value, "seconds")
    if not seconds >= 0:  # Unlike `seconds < 0`, this also refuses NaN.
        raise ValueError(f"{name} must be 0 seconds or more, not {value}")
    return seconds


def require_size(cpus: object, memory: object) -> None:
    """Check the cores and the bytes of memory that a task reserves. Either may be None.

    Ray cannot count amounts outside these bounds, and less than a million bytes means that the
    caller had another unit in mind.
    """
    if cpus is not None and not 0.001 <= require_number("cpus", cpus, "cores") <= 100_000:
        raise ValueError(f"cpus must be from 0.001 to 100,000, not {cpus}")
    if memory is not None and not 1e6 <= require_number("memory", memory, "bytes") <= 1e14:
        raise ValueError(f"memory is in bytes, from a million to 100 TB, and not {memory}")


def require_optional(name: str, value: object, kind: type) -> None:
    """Check that `value` is None or an instance of `kind`."""
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def require_switch(name: str, value: object) -> bool:
    """Return `value` if it is a bool. Text such as "false" would otherwise count as True."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def require_text(name: str, value: object) -> str:
    """Return `value` if it is a str with more than white space in it."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value or value.isspace():
        raise ValueError(f"{name} is empty")
    return value
