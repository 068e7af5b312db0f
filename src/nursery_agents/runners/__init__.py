"""What runs a child: the `ChildRunner` contract and its implementations."""

from .._reports import Accepted, Exited, Failed, Reaped, Report, Resolved, Routed, Settled, Spawned
from ._auto import AutoRunner
from ._contract import Agent, ChildRunner, Launch
from ._ladder import Graces
from ._sdk import SdkRunner
from ._subprocess import SubprocessRunner

__all__ = [
    "Accepted",
    "Agent",
    "AutoRunner",
    "ChildRunner",
    "Exited",
    "Failed",
    "Graces",
    "Launch",
    "Reaped",
    "Report",
    "Resolved",
    "Routed",
    "SdkRunner",
    "Settled",
    "Spawned",
    "SubprocessRunner",
]
