"""The scripted model, for blocking code."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Literal

from .. import testing
from .._fronts.views import front_of
from ._waiting import NeedsWith


@front_of(testing.open_scripted_model, "nursery_agents.sync")
def open_scripted_model(
    script: testing.Script,
    *,
    api: Literal[
        "openai-completions", "openai-responses", "anthropic-messages"
    ] = "openai-completions",
    settings: Mapping[str, Any] | None = None,
) -> AbstractContextManager[testing.ScriptedModel]:
    block = testing.open_scripted_model(script, api=api, settings=settings)
    return NeedsWith(block, lambda model: model)
