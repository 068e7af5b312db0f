"""Which model Claude Code calls, at which address and with which key."""

from collections.abc import Mapping
from typing import Final

from ..._values.model import Model, provider_of
from ..._values.task import Task
from .user_files import UserFiles

# Claude Code's settings are in its arguments, so they only name the variable that has the key.
KEY_VARIABLE: Final = "NURSERY_AGENTS_CLAUDE_KEY"
DEFAULT: Final = "default"
_ANTHROPIC: Final = "anthropic"
_CLOUDS: Final = {
    "CLAUDE_CODE_USE_BEDROCK": "amazon-bedrock",
    "CLAUDE_CODE_USE_MANTLE": "amazon-bedrock",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "anthropic-aws",
    "CLAUDE_CODE_USE_VERTEX": "google-vertex",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "anthropic-google-cloud",
    "CLAUDE_CODE_USE_FOUNDRY": "microsoft-foundry",
}
_LOGINS: Final = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# Each of these variables could have a call go elsewhere, or be paid from another account.
OTHER_LOGINS: Final = (*_LOGINS, *_CLOUDS)
_FAMILIES: Final = ("HAIKU", "SONNET", "OPUS", "FABLE")


def explain_unusable(task: Task[object]) -> str | None:
    """Say why a task's model or thinking level cannot be kept, or return None."""
    model = task.model
    if task.thinking == "minimal":
        return "it has no thinking level 'minimal'. Use 'low'"
    if not isinstance(model, Model):
        return None
    if model.temperature is not None:
        return "it cannot take a `temperature`"
    if model.base_url is not None and model.api != "anthropic-messages":
        return "it can only use a server with api='anthropic-messages' (--api)"
    if model.base_url is None and model.api_key is not None and provider_of(model) != _ANTHROPIC:
        return "it takes an `api_key` only for a model named anthropic/ID, or with a `base_url`"
    return None


class ModelChoice:
    """The model of one task.

    Attributes:
        name: The provider's name for the model, or one of Claude Code's aliases.
        key: The key that takes the place of all the user's logins, if there is one.
        variables: What to set, also against the user's settings. No value is a secret.
    """

    def __init__(self, task: Task[object], user: UserFiles) -> None:
        model = task.model
        if not isinstance(model, Model):
            model = Model(model or default_model(user))
        self.key = model.api_key
        self.variables: dict[str, str] = {}
        if model.base_url is not None:
            self.provider = provider_of(model) or ""
            self.name = model.name
            self.key = model.api_key or "none"  # The user's own key must not reach the server.
            self.variables |= _variables_for_server(model)
        else:
            self.provider = _ANTHROPIC if self.key else _provider_in(user.env)
            self.name = model.name.removeprefix(f"{self.provider}/")
        if self.key is not None:
            self.variables |= dict.fromkeys(OTHER_LOGINS, "")
        if model.max_output_tokens is not None:
            self.variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(model.max_output_tokens)
        if task.thinking not in (None, "off"):
            self.variables["CLAUDE_CODE_EFFORT_LEVEL"] = str(task.thinking)
        # Without this variable, the adapter would take the model from an untrusted project.
        self.variables["ANTHROPIC_MODEL"] = "" if self.name == DEFAULT else self.name


def default_model(user: UserFiles) -> str:
    return user.env.get("ANTHROPIC_MODEL") or str(user.settings.get("model") or DEFAULT)


def stored_key(user: UserFiles) -> str | None:
    """Return the API key that `claude /login` has stored, if Claude Code would use that key."""
    key = user.state.get("primaryApiKey")
    has_other = user.settings.get("apiKeyHelper") or any(map(user.env.get, _LOGINS))
    return key if isinstance(key, str) and not has_other else None


def _provider_in(env: Mapping[str, str]) -> str:
    chosen = (name for name in _CLOUDS if env.get(name, "").lower() in ("1", "true", "yes", "on"))
    return _CLOUDS.get(next(chosen, ""), _ANTHROPIC)


def _variables_for_server(model: Model) -> dict[str, str]:
    return {
        "ANTHROPIC_BASE_URL": model.base_url or "",
        "ANTHROPIC_CUSTOM_HEADERS": "",
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(model.context_window or 128_000),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "16384",
        # Claude Code's own subagents and summaries would ask for models that the server lacks.
        **{f"ANTHROPIC_DEFAULT_{family}_MODEL": model.name for family in _FAMILIES},
    }
