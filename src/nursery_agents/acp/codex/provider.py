"""The provider, the model and the login of one child. Keys go only into variables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Final, NamedTuple

from ..._util.json_fields import Record, field, object_at
from ..._values.lifecycle import StopReason
from ..._values.model import Model, key_of, options_of, provider_of
from ..._values.start_errors import CannotStartError

# The adapter logs in with this key, which Codex then keeps in memory.
LOGIN_VARIABLE: Final = "CODEX_API_KEY"
_OPENAI: Final = "openai"
_OUR_ID: Final = "nursery_agents"  # The settings of a built-in provider cannot be changed.
_KEY_VARIABLE: Final = "NURSERY_AGENTS_CODEX_KEY"
_LOGIN_FILES: Final = ("auth.json", "auth.lock")
_CONTEXT_WINDOW: Final = 128_000
# With a retry of a stream, Codex would sit out a 429's Retry-After, however long, and not say so.
_RETRIES: Final = {"request_max_retries": 3, "stream_max_retries": 0}
_OPENAI_HEADERS: Final = {
    "OpenAI-Organization": "OPENAI_ORGANIZATION",
    "OpenAI-Project": "OPENAI_PROJECT",
}


class Provider(NamedTuple):
    """How Codex reaches a child's model.

    Attributes:
        name: The provider's name in results.
        settings: Codex's settings for the provider and the model.
        secrets: The variables to set, which commands must not inherit.
        needed: The names of the user's variables that the provider needs.
        login_files: The user's files that hold the login, which Codex may refresh.
    """

    name: str
    settings: Record
    secrets: Mapping[str, str] = {}
    needed: tuple[str, ...] = ()
    login_files: tuple[str, ...] = ()


def explain_model_refusal(model: str | Model | None) -> str | None:
    if not isinstance(model, Model):
        return None
    unkept = sorted(options_of(model).keys() & {"temperature", "max_output_tokens"})
    if unkept:
        return f"it cannot take a Model's `{unkept[0]}`"
    if model.base_url is not None and model.api != "openai-responses":
        return 'it speaks only to a server with api="openai-responses" (--api)'
    return None


def choose_provider(
    model: str | Model | None, settings: Record, env: Mapping[str, str], user: Path
) -> Provider:
    """Choose by the task's model and the user's settings. This may block."""
    if isinstance(model, Model) and model.base_url is not None:
        return _own_server(model)
    defined = object_at(settings, "model_providers")
    name = field(settings, "model_provider", _OPENAI)
    model_id = model.name if isinstance(model, Model) else model
    named, _, rest = (model_id or "").partition("/")
    key = key_of(model)
    if rest and named in (_OPENAI, name, *defined):
        name, model_id = named, rest
    elif key is not None:
        raise CannotStartError(f"it has no provider {named!r}. Give the Model a base_url")
    chosen: Record = {} if model_id is None else {"model": model_id}
    if name == _OPENAI:
        entry = {"name": "OpenAI", "requires_openai_auth": True}
        entry["env_http_headers"] = _OPENAI_HEADERS
        if "openai_base_url" in settings:
            entry["base_url"] = settings["openai_base_url"]
    elif name in defined:
        entry = {**object_at(defined, name)}
    else:  # Codex has the provider built in, or will say that there is none.
        return Provider(name, {**chosen, "model_provider": name})
    stated = entry.pop("experimental_bearer_token", None)
    secrets: dict[str, str] = {}
    files: tuple[str, ...] = ()
    needed = [*object_at(entry, "env_http_headers").values()]
    if entry.get("requires_openai_auth") and not (stated or "env_key" in entry):
        key = key or _openai_key(env, user)
        secrets, files = ({LOGIN_VARIABLE: key}, ()) if key else ({}, _LOGIN_FILES)
    elif key or stated:
        entry["env_key"] = _KEY_VARIABLE
        secrets = {_KEY_VARIABLE: key or str(stated)}
    elif "env_key" in entry:
        needed.append(field(entry, "env_key", ""))
        if not env.get(needed[-1], "").strip():
            raise _no_key(f"Set {needed[-1]}")
    own_id = _OUR_ID if name == _OPENAI else name
    return Provider(name, chosen | _define(own_id, entry), secrets, tuple(needed), files)


def _own_server(model: Model) -> Provider:
    name = provider_of(model)
    assert name is not None
    entry = {"name": name, "base_url": model.base_url}
    secrets = {_KEY_VARIABLE: model.api_key} if model.api_key else {}
    if secrets:
        entry["env_key"] = _KEY_VARIABLE
    chosen = {"model": model.name, "model_context_window": model.context_window or _CONTEXT_WINDOW}
    return Provider(name, chosen | _define(_OUR_ID, entry), secrets)


def _define(provider_id: str, entry: Record) -> Record:
    # The built-in providers that take settings at all take no settings for retries.
    retries = _RETRIES if "name" in entry else {}
    return {"model_provider": provider_id, "model_providers": {provider_id: retries | entry}}


def _openai_key(env: Mapping[str, str], user: Path) -> str | None:
    """Return the user's key, or None for a login with tokens, in Codex's order of preference."""
    if env.get(LOGIN_VARIABLE, "").strip():
        return env[LOGIN_VARIABLE]
    try:
        login = json.loads((user / _LOGIN_FILES[0]).read_bytes())
    except (FileNotFoundError, ValueError):
        login = {}
    match login:
        case {"tokens": dict()} if login.get("auth_mode") != "apikey":
            return None
        case {"OPENAI_API_KEY": str(key)} if key:
            return key
    if env.get("OPENAI_API_KEY", "").strip():
        return env["OPENAI_API_KEY"]
    raise _no_key("Set OPENAI_API_KEY")


def _no_key(remedy: str) -> CannotStartError:
    return CannotStartError(f"No API key for Codex. {remedy}", StopReason.PROMPT_REJECTED)
