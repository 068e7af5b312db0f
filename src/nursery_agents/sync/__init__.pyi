from ._child import Child, Conversation, EventStream
from ._group import Group
from ._map import Results
from ._merge import merge
from ._scripted_model import open_scripted_model
from ._store import Store
from ._supervisor import Supervisor, open_supervisor

__all__ = [
    "Child",
    "Conversation",
    "EventStream",
    "Group",
    "Results",
    "Store",
    "Supervisor",
    "merge",
    "open_scripted_model",
    "open_supervisor",
]
