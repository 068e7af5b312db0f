"""The one login that a sandboxed Pi gets, as files in memory and variables.

A key that changes is in a file of its own, which `login.mjs` has the supervisor renew before each
model call. An OAuth login has no refresh token inside, so only a Pi outside can refresh it.
"""

import copy
import json
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Final, NamedTuple

import attrs

from ..._secrets.detection import without_secret
from ..._values.model import key_of
from ..._values.start_errors import CannotStartError
from ..._values.task import Task
from .clouds import aws_profile_files, default_google_credentials, require_whole_google_credentials
from .config_values import command_in, named_texts, tables_in, variables_in
from .logins import Logins
from .providers import (
    BEDROCK,
    FILE_VARIABLES,
    KEY_VARIABLES,
    MORE_KEY_VARIABLES,
    SETTING_VARIABLES,
    VERTEX,
)

_STAND_IN: Final = "withheld-by-the-sandbox"
_NEVER: Final = 2**53 - 1  # Pi does not try to refresh a token that expires so late.
_GOOGLE_FILE: Final = "GOOGLE_APPLICATION_CREDENTIALS"
_AWS_TOKEN: Final = "AWS_BEARER_TOKEN_BEDROCK"


class KeyCommand(NamedTuple):
    """A `!command` of the user's, which runs outside.

    Attributes:
        file: Where Pi finds the command's output inside.
        is_repeated: Pi would run the command for each model call.
    """

    file: Path
    command: str
    is_repeated: bool


@attrs.frozen(kw_only=True, repr=False)
class Login:
    """What a sandbox gets for its model.

    Attributes:
        stored, models_file: The contents of `auth.json` and `models.json`.
        files: The text of more files, by their paths inside.
        copies: The files outside that are copied again for each model call, by their paths inside.
    """

    provider: str | None
    stored: dict[str, dict[str, Any]]
    models_file: dict[str, Any]
    variables: dict[str, str]
    files: dict[Path, str] = attrs.field(factory=dict)
    copies: dict[Path, Path] = attrs.field(factory=dict)
    commands: tuple[KeyCommand, ...] = ()

    @property
    def is_oauth(self) -> bool:
        return self.stored.get(self.provider or "", {}).get("type") == "oauth"

    @property
    def may_change(self) -> bool:
        return self.is_oauth or bool(self.copies) or any(c.is_repeated for c in self.commands)

    def read_copies(self) -> dict[Path, str]:
        """Return the present text of each copied file. Raises `CannotStartError`."""
        texts = {}
        for inside, file in self.copies.items():
            if not file.is_file():
                raise CannotStartError(f"the login of {self.provider} needs the file {file}")
            texts[inside] = file.read_text("utf-8", errors="replace")
            if inside.name == _GOOGLE_FILE:
                require_whole_google_credentials(texts[inside], file)
        return texts

    def all_files(self, folder: Path, credential: dict[str, Any] | None) -> dict[Path, str]:
        """Return the files for the agent folder, with the latest OAuth `credential`, if any."""
        stored = self.stored if credential is None else {self.provider: credential}
        files = {**self.files, folder / "auth.json": json.dumps(stored)}
        if self.models_file:
            files[folder / "models.json"] = json.dumps(self.models_file)
        return files


def without_refresh_token(credential: Mapping[str, Any]) -> dict[str, Any]:
    return {**credential, "refresh": "", "expires": _NEVER}


def login_of(provider: str | None, task: Task[object], logins: Logins, folder: Path) -> Login:
    """Return the login of one provider. Raises `CannotStartError`.

    Args:
        folder: The real path of the agent folder, which is in memory inside.
    """
    settings = logins.settings
    if provider is None:
        return Login(provider=None, stored={}, models_file={}, variables={})
    entry = copy.deepcopy(logins.entries.get(provider, {}))
    has_own_key = key_of(task.model) is not None or settings.option("--api-key") is not None
    # A key in the task's `env` comes before a stored login, but after a key in `models.json`.
    has_key_in_env = "apiKey" not in entry and any(
        task.env.get(name) for name in KEY_VARIABLES.get(provider, ())
    )
    stored = {} if has_own_key or has_key_in_env else copy.deepcopy(logins.stored.get(provider, {}))
    if stored.get("type") == "oauth":
        _require_built_in_oauth(provider, entry)
        stored = without_refresh_token(stored)
    if "apiKey" in entry and (has_own_key or stored):
        entry["apiKey"] = _STAND_IN
    commands = _take_commands(stored, entry, folder)

    kinds = logins.built_ins_of(provider)
    has_key = has_own_key or stored.get("type") == "oauth" or bool(stored.get("key"))
    has_key |= kinds == {provider} and "apiKey" in entry
    own_env = dict(named_texts(stored.get("env")))
    env = {**settings.env, **own_env}
    names = {name for _, text in named_texts([stored, entry]) for name in variables_in(text)}
    for kind in kinds:
        names.update(SETTING_VARIABLES.get(kind, ()))
        if not has_key:
            names.update(_key_variables(kind, env, task))
    variables = {name: env[name] for name in names if name in env}
    takes_default_file = VERTEX in kinds and _GOOGLE_FILE in names and not env.get(_GOOGLE_FILE)
    if takes_default_file and Path(default_google_credentials(env)).exists():
        variables[_GOOGLE_FILE] = default_google_credentials(env)

    copies = {
        folder / name: settings.path(variables[name], settings.cwd)
        for name in FILE_VARIABLES
        if variables.get(name)
    }
    files = {}
    if BEDROCK in kinds:
        has_other_keys = env.get("AWS_ACCESS_KEY_ID") and not env.get("AWS_PROFILE")
        needs_keys = not (has_key or env.get(_AWS_TOKEN) or has_other_keys)
        profile = aws_profile_files(env, needs_keys=needs_keys)
        files = {folder / name: text for name, text in profile.items()}
        if env.get("AWS_PROFILE"):
            variables["AWS_PROFILE"] = env["AWS_PROFILE"]
    moved = {file.name: str(file) for file in (*copies, *files)}
    if own_env:
        stored["env"] = {name: moved.get(name, value) for name, value in own_env.items()}
    return Login(
        provider=provider,
        stored={provider: stored} if stored else {},
        models_file={**logins.models_file, "providers": {provider: entry}} if entry else {},
        variables=variables | moved,
        files=files,
        copies=copies,
        commands=commands,
    )


def stand_in_logins(logins: Logins) -> Login:
    """Return logins with no secret, among which Pi chooses the model that it would outside."""
    env = logins.settings.env
    stored: dict[str, dict[str, Any]] = {}
    for provider in logins.usable:
        real = logins.stored.get(provider, {})
        if real.get("type") == "oauth":  # Such a login may list the models that it can use.
            stored[provider] = without_refresh_token({**real, "access": _STAND_IN})
        else:
            own = {name: _unless_secret(name, text) for name, text in named_texts(real.get("env"))}
            stored[provider] = {"type": "api_key", "key": _STAND_IN, "env": own}
    entries = copy.deepcopy(logins.entries)
    for provider, entry in entries.items():
        for table in _tables_with_headers(entry):
            if "headers" in table:
                table["headers"] = {}
            if "baseUrl" in table:
                table["baseUrl"] = f"http://{_STAND_IN}.invalid"
        if "apiKey" in entry:
            entry["apiKey"] = _STAND_IN if provider in logins.usable else "$NURSERY_AGENTS_UNSET"
    settings = {name for names in SETTING_VARIABLES.values() for name in names}
    variables = {
        name: _unless_secret(name, value)
        for name, value in env.items()
        if value and (name in settings or not without_secret(name, value))
    }
    models_file = {**logins.models_file, "providers": entries} if entries else {}
    return Login(provider=None, stored=stored, models_file=models_file, variables=variables)


def _unless_secret(name: str, value: str) -> str:
    return without_secret(name, value) or _STAND_IN


def _key_variables(kind: str, env: Mapping[str, str], task: Task[object]) -> tuple[str, ...]:
    """Return the variables of a provider's login. A cloud's API key opens less than its login."""
    keys = KEY_VARIABLES.get(kind, ())
    if kind in (BEDROCK, VERTEX) and env.get(keys[0]):
        return keys[:1]
    # The task's own key must not come with a key of the user's, for another account.
    if kind != BEDROCK and any(task.env.get(name) for name in keys if name not in FILE_VARIABLES):
        return ()
    return (*keys, *MORE_KEY_VARIABLES.get(kind, ()))


def _require_built_in_oauth(provider: str, entry: Mapping[str, Any]) -> None:
    if provider not in KEY_VARIABLES and not entry.get("oauth"):
        raise CannotStartError(
            f"the login of {provider} is refreshed by an extension, and a login that is refreshed "
            "in a sandbox would be lost. Give a key as Model(api_key=...), choose another "
            "provider, or do without the sandbox"
        )


def _take_commands(
    stored: dict[str, Any], entry: dict[str, Any], folder: Path
) -> tuple[KeyCommand, ...]:
    """Replace each `!command` by one that reads a file, and return the replaced commands."""
    places = [(stored, "key"), (entry, "apiKey")]
    for table in _tables_with_headers(entry):
        headers = tables_in(table).get("headers", {})
        places += [(headers, name) for name in headers]
    commands: dict[str, KeyCommand] = {}
    for holder, name in places:
        command = command_in(holder.get(name))
        if command is not None:
            file = folder / f"key-{len(commands)}"
            commands.setdefault(command, KeyCommand(file, command, holder is not stored))
            holder[name] = f"!cat {shlex.quote(str(commands[command].file))}"
    return tuple(commands.values())


def _tables_with_headers(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield entry
    yield from tables_in(entry.get("modelOverrides")).values()
    models = entry.get("models")
    yield from (m for m in models if isinstance(m, dict)) if isinstance(models, list) else ()
