"""Test programs that use agents, with no key and no network.

`open_scripted_model` serves a model that real Pi talks to. `ScriptedRunner` needs no Pi, and
works with `trio.testing.MockClock`. Both play the same scripts.
"""

from ._model import ScriptedModel, open_scripted_model
from ._runner import ScriptedRunner
from ._script import Call, HttpError, Reply, Request, Script, UnscriptedTaskError

__all__ = [
    "Call",
    "HttpError",
    "Reply",
    "Request",
    "Script",
    "ScriptedModel",
    "ScriptedRunner",
    "UnscriptedTaskError",
    "open_scripted_model",
]
