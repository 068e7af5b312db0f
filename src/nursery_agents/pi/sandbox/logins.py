"""The logins that a Pi with no sandbox would have: in `auth.json`, `models.json` and variables."""

import os
from functools import cached_property
from typing import Any

import attrs

from ..settings import Settings
from .clouds import default_google_credentials
from .config_values import command_in, is_set, named_texts, read_with_comments, tables_in
from .providers import KEY_VARIABLES, PROVIDER_OF_API, VERTEX


@attrs.frozen
class Logins:
    """All logins of one Pi. Reading an attribute may raise `CannotStartError`."""

    settings: Settings

    @cached_property
    def stored(self) -> dict[str, dict[str, Any]]:
        """The entries of `auth.json`, by provider."""
        return tables_in(self.settings.require(self.settings.agent_folder / "auth.json"))

    @cached_property
    def models_file(self) -> dict[str, Any]:
        return read_with_comments(self.settings, self.settings.agent_folder / "models.json")

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        """The entries of `models.json`, by provider."""
        return tables_in(self.models_file.get("providers"))

    @cached_property
    def known(self) -> frozenset[str]:
        """All providers, but for those that only an extension names."""
        return frozenset({*KEY_VARIABLES, *self.stored, *self.entries})

    @cached_property
    def usable(self) -> frozenset[str]:
        """The providers that have a login."""
        return frozenset(filter(self._has_login, self.known))

    @property
    def commands(self) -> list[str]:
        """The commands that print a key, for any provider."""
        texts = named_texts([self.stored, self.entries])
        return [*filter(None, (command_in(text) for _, text in texts))]

    def built_ins_of(self, provider: str) -> set[str]:
        """Return the providers whose variables `provider` reads, which includes itself."""
        apis = (text for name, text in named_texts(self.entries.get(provider)) if name == "api")
        return {provider, *(PROVIDER_OF_API[api] for api in apis if api in PROVIDER_OF_API)}

    def _has_login(self, provider: str) -> bool:
        env = self.settings.env
        stored = self.stored.get(provider)
        key = self.entries.get(provider, {}).get("apiKey")
        if stored is not None:
            own = dict(named_texts(stored.get("env")))
            if not stored.get("key") or is_set(stored["key"], {**env, **own}):
                return True
        elif key is not None:
            return is_set(key, env)
        if any(map(env.get, KEY_VARIABLES.get(provider, ()))):
            return True
        if provider == VERTEX and env.get("GOOGLE_CLOUD_LOCATION"):
            file = env.get("GOOGLE_APPLICATION_CREDENTIALS") or default_google_credentials(env)
            has_project = env.get("GOOGLE_CLOUD_PROJECT") or env.get("GCLOUD_PROJECT")
            return bool(has_project) and os.path.exists(file)
        return provider == "llama.cpp" and bool(env.get("LLAMA_BASE_URL"))
