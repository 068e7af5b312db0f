"""What runs a child: the `ChildRunner` contract and its implementations."""

from .._reports import (
    Accepted,
    Asked,
    Exited,
    Failed,
    Reaped,
    Report,
    Resolved,
    Routed,
    Settled,
    Spawned,
    Withdrawn,
)
from ._auto import AutoRunner
from ._contract import Agent, ChildRunner, Launch
from ._ladder import Graces
from ._ray import RayRunner
from ._sdk import SdkRunner
from ._subprocess import SubprocessRunner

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
