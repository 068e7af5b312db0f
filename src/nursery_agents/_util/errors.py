"""A caller's mistakes, which raise at the call."""

from .public import public_in


@public_in("nursery_agents")
class SupervisorClosedError(RuntimeError):
    """The supervisor was shut down, or its block has ended."""


@public_in("nursery_agents")
class ChildFinishedError(RuntimeError):
    """The child has settled or is being stopped, so it takes no more messages."""


def require_count(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return value


def require_number(name: str, value: object, unit: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of {unit}, not {value!r}")
    return value


def require_seconds(name: str, value: object) -> float:
    if not (seconds := require_number(name, value, "seconds")) >= 0:
        raise ValueError(f"{name} must be 0 seconds or more, not {value}")
    return seconds


def require_size(cpus: object, memory: object) -> None:
    """Ray counts nothing outside these bounds, and less memory is a slip of the unit."""
    if cpus is not None and not 0.001 <= require_number("cpus", cpus, "cores") <= 100_000:
        raise ValueError(f"cpus must be from 0.001 to 100,000, not {cpus}")
    if memory is not None and not 1e6 <= require_number("memory", memory, "bytes") <= 1e14:
        raise ValueError(f"memory is in bytes, from a million to 100 TB, and not {memory}")


def require_optional(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind | None):
        raise TypeError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def require_switch(name: str, value: object) -> bool:
    """Text such as "false" would otherwise count as True."""
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def require_text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if not value or value.isspace():
        raise ValueError(f"{name} is empty")
    return value
