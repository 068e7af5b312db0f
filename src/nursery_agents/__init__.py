"""Run coding agents as supervised children in a trio nursery."""

from . import events, runners, store
from ._child import Child
from ._context import Forked, Independent, Persistent
from ._conversation import Conversation
from ._errors import ChildFinishedError, SupervisorClosedError
from ._lifecycle import State, StopReason, Transition
from ._map import Results, Stop
from ._policies import Budget, Retries, Worktree
from ._progress import ToolCall
from ._questions import Dialog, ToolRequest
from ._result import Attempt, Changes, ChildError, Result
from ._streams import EventStream
from ._supervisor import Supervisor, open_supervisor
from ._task import Task, Work
from ._task_record import TaskRecord
from ._timeouts import Timeouts
from ._usage import Usage
from .runners import ChildRunner

__all__ = [
    "Attempt",
    "Budget",
    "Changes",
    "Child",
    "ChildError",
    "ChildFinishedError",
    "ChildRunner",
    "Conversation",
    "Dialog",
    "EventStream",
    "Forked",
    "Independent",
    "Persistent",
    "Result",
    "Results",
    "Retries",
    "State",
    "Stop",
    "StopReason",
    "Supervisor",
    "SupervisorClosedError",
    "Task",
    "TaskRecord",
    "Timeouts",
    "ToolCall",
    "ToolRequest",
    "Transition",
    "Usage",
    "Work",
    "Worktree",
    "events",
    "open_supervisor",
    "runners",
    "store",
]
