"""What runs a child: the `ChildRunner` contract and its implementations."""

from .._reports import Accepted, Exited, Failed, Reaped, Report, Resolved, Settled, Spawned
from ._contract import Agent, ChildRunner, Launch
from ._ladder import Graces
from ._subprocess import SubprocessRunner

__all__ = [
    "Accepted",
    "Agent",
    "ChildRunner",
    "Exited",
    "Failed",
    "Graces",
    "Launch",
    "Reaped",
    "Report",
    "Resolved",
    "Settled",
    "Spawned",
    "SubprocessRunner",
]
