"""Translates a task's `Model`, and the keys in its `env`, into what `model.mjs` needs.

Nothing that these functions return has a key in it, because a process gets it through a file.
"""

from typing import Any, Final
from urllib.parse import urlsplit

from .._secrets.detection import without_secret
from .._values.model import Model, provider_of
from .._values.task import Task

# Pi has these defaults for a model in `models.json`, and none for a model from an extension.
_CONTEXT_WINDOW: Final = 128_000
_MAX_OUTPUT_TOKENS: Final = 16_384
# A summary of the conversation may be this long, however low the limit on a reply is.
_SUMMARY_TOKENS: Final = 4096


def required_provider(task: Task[object]) -> str | None:
    """Return the provider that the task's address or key is for, if the task has either."""
    model = task.model
    if isinstance(model, Model) and (model.base_url or model.api_key):
        return provider_of(model)
    return None


def model_config(task: Task[object]) -> dict[str, Any] | None:
    """Return the configuration of `model.mjs`, or None if the task needs none."""
    provider = required_provider(task)
    in_env = [name for name, value in task.env.items() if value and not without_secret(name, value)]
    config: dict[str, Any] = {"keyVariables": [] if provider else in_env}
    model = task.model
    if not isinstance(model, Model):
        return config if in_env else None
    return config | {
        "provider": provider,
        "hasKey": model.api_key is not None,
        "server": None if model.base_url is None else _server(model, task.thinking),
        "temperature": model.temperature,
        "maxTokens": model.max_output_tokens,
    }


def _server(model: Model, thinking: str | None) -> dict[str, Any]:
    """Describe a server with one model, as Pi's `registerProvider` takes it."""
    prices = model.cost or {"input": 0, "output": 0}
    entry = {
        "id": model.name,
        "name": model.name,
        "reasoning": thinking not in (None, "off"),
        "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"},
        # A server that takes no images says so. Pi would leave the images out without a word.
        "input": ["text", "image"],
        "cost": {
            "input": prices["input"],
            "output": prices["output"],
            "cacheRead": prices.get("cache_read", prices["input"]),
            "cacheWrite": prices.get("cache_write", prices["input"]),
        },
        "contextWindow": model.context_window or _CONTEXT_WINDOW,
        "maxTokens": max(model.max_output_tokens or _MAX_OUTPUT_TOKENS, _SUMMARY_TOKENS),
    }
    host = urlsplit(model.base_url or "").hostname or ""
    if model.api == "openai-completions" and not host.endswith((".openai.com", ".azure.com")):
        # Pi assumes OpenAI's newest fields. Ollama, for one, would ignore the limit on the reply.
        entry["compat"] = {
            "maxTokensField": "max_tokens",
            "supportsDeveloperRole": False,
            "supportsStore": False,
        }
    # Pi calls no server without a key. A real key takes this one's place.
    return {"baseUrl": model.base_url, "api": model.api, "apiKey": "none", "models": [entry]}
