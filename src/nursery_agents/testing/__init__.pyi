from ._model import ScriptedModel, open_scripted_model
from ._override import Override, override
from ._runner import ScriptedRunner
from ._script import Call, HttpError, Reply, Request, Script, UnscriptedTaskError

__all__ = [
    "Call",
    "HttpError",
    "Override",
    "Reply",
    "Request",
    "Script",
    "ScriptedModel",
    "ScriptedRunner",
    "UnscriptedTaskError",
    "open_scripted_model",
    "override",
]
