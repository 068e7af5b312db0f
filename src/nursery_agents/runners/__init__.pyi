from ._contract import (
    Accepted,
    Agent,
    Asked,
    ChildRunner,
    Exited,
    Failed,
    Launch,
    Reaped,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Withdrawn,
)
from ._ladder import Graces
from ._pi.auto import AutoRunner
from ._pi.sdk import SdkRunner
from ._pi.subprocess import SubprocessRunner
from ._ray import RayRunner

__all__ = [
    "Accepted",
    "Agent",
    "Asked",
    "AutoRunner",
    "ChildRunner",
    "Exited",
    "Failed",
    "Graces",
    "Launch",
    "RayRunner",
    "Reaped",
    "Report",
    "Resolved",
    "Routed",
    "SdkRunner",
    "Settled",
    "Spawned",
    "SubprocessRunner",
    "Withdrawn",
]
