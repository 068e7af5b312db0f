"""The scripted model, for asyncio."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal

from .. import testing
from .._fronts.views import front_of
from ._waiting import NeedsAsyncWith


@front_of(testing.open_scripted_model, "nursery_agents.aio")
def open_scripted_model(
    script: testing.Script,
    *,
    api: Literal[
        "openai-completions", "openai-responses", "anthropic-messages"
    ] = "openai-completions",
    settings: Mapping[str, Any] | None = None,
) -> AbstractAsyncContextManager[testing.ScriptedModel]:
    block = testing.open_scripted_model(script, api=api, settings=settings)
    return NeedsAsyncWith(block, lambda model: model)
