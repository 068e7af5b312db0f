from ._contract import (
    Accepted,
    Agent,
    Ancestry,
    Asked,
    Caller,
    ChildRunner,
    Exited,
    Failed,
    Launch,
    Reaped,
    Report,
    Resolved,
    Routed,
    Services,
    Settled,
    Spawned,
    ToolsAndModel,
    Unsaved,
    Withdrawn,
)
from ._graces import Graces
from ._pi.auto import AutoRunner
from ._pi.sdk import SdkRunner
from ._pi.subprocess import SubprocessRunner
from ._ray import RayRunner

__all__ = [
    "Accepted",
    "Agent",
    "Ancestry",
    "Asked",
    "AutoRunner",
    "Caller",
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
    "Services",
    "Settled",
    "Spawned",
    "SubprocessRunner",
    "ToolsAndModel",
    "Unsaved",
    "Withdrawn",
]
