from . import aio, events, otel, runners, store, sync
from ._child.handle import Child
from ._child.progress import ToolCall
from ._child.streams import EventStream
from ._merge.merge import merge
from ._merge.outcome import LeftOut, Merged, MergeError
from ._supervisor.conversation import Conversation
from ._supervisor.group import Group
from ._supervisor.map_results import Results, Stop
from ._supervisor.supervisor import Supervisor, open_supervisor
from ._tools.questions import Dialog, ToolRequest
from ._util.errors import ChildFinishedError, SupervisorClosedError
from ._values.context import Continued, Forked, Independent, Persistent
from ._values.lifecycle import State, StopReason, Transition
from ._values.model import Model
from ._values.policies import Budget, Retries, Worktree
from ._values.provider_errors import ProviderError
from ._values.result import Attempt, Changes, ChildError, Result
from ._values.sandbox import Sandbox as Sandbox
from ._values.task import Task, Work
from ._values.task_record import TaskRecord
from ._values.timeouts import Timeouts
from ._values.usage import Usage
from .runners import ChildRunner

__all__ = [
    "Attempt",
    "Budget",
    "Changes",
    "Child",
    "ChildError",
    "ChildFinishedError",
    "ChildRunner",
    "Continued",
    "Conversation",
    "Dialog",
    "EventStream",
    "Forked",
    "Group",
    "Independent",
    "LeftOut",
    "MergeError",
    "Merged",
    "Model",
    "Persistent",
    "ProviderError",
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
    "aio",
    "events",
    "merge",
    "open_supervisor",
    "otel",
    "runners",
    "store",
    "sync",
]
