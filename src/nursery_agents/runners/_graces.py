"""The time limits of the ladder, which is the series of ever firmer steps that ends a child."""

import attrs

from .._util.errors import require_seconds
from .._util.public import public_in


@public_in("nursery_agents.runners")
@attrs.frozen(kw_only=True)
class Graces:
    """The most seconds that each step of the ladder waits. A step that works ends at once.

    Attributes:
        abort: For the run to stop after `abort`.
        exit: For the agent's process to exit after its stdin closes. A child that has settled gets
            the same time for its last output.
        terminate: For the processes to end after SIGTERM. If the supervisor or the keeper has
            died, the processes get at most 2 of these seconds.
        kill: For the processes to end after SIGKILL.
        flush: For the process of a persistent session to exit by itself once the child has
            settled. This wait comes before the ladder, and a cancellation cuts the wait short.
    """

    abort: float = 2.0
    exit: float = 2.0
    terminate: float = 2.0
    kill: float = 5.0
    flush: float = 30.0

    def __attrs_post_init__(self) -> None:
        for name, seconds in attrs.asdict(self).items():
            require_seconds(f"the {name} grace", seconds)
