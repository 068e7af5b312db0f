"""Works out from Pi's files which provider a child's model has, where the files can tell."""

from typing import NamedTuple

from ..._values.task import Task
from ..expected import DefaultModel, ModelRule, NamedModel, SessionModel, split_thinking
from ..host.needs import of_extensions
from ..model_config import required_provider
from .config_values import named_texts
from .logins import Logins


class ProviderChoice(NamedTuple):
    """The provider whose login a sandbox gets.

    Attributes:
        provider: None if no provider has a login, or if Pi must be asked.
        question: If Pi must be asked, all that its answer depends on. Otherwise None.
    """

    provider: str | None
    question: object = None


def choose_provider(task: Task[object], rule: ModelRule | None, logins: Logins) -> ProviderChoice:
    """Choose for a task that its named agent has filled in. Raises `CannotStartError`."""
    settings = logins.settings
    given = required_provider(task) or settings.option("--provider")
    if given:
        return ProviderChoice(_provider_in(f"{given}/", logins) or given)
    if isinstance(rule, SessionModel):
        return ProviderChoice(_provider_in(rule.used, logins) or rule.used.partition("/")[0])
    name = rule.name if isinstance(rule, NamedModel | DefaultModel) else ""
    named = _provider_in(name, logins)
    if named in logins.usable and not _is_id_of_own_model(name, logins):
        return ProviderChoice(named)
    if not logins.usable and named is not None:
        return ProviderChoice(named)
    if len(logins.usable) <= 1 and "/" not in name and of_extensions(settings) is None:
        return ProviderChoice(min(logins.usable, default=None))
    names = frozenset(settings.env)  # An extension's provider may have its key in any variable.
    question = (rule, logins.usable, names, settings.agent_folder, settings.project, *settings.args)
    return ProviderChoice(None, question)


def _provider_in(name: str, logins: Logins) -> str | None:
    """Return the known provider with which a model's name begins. A provider may have a slash."""
    written = "/".join(part.strip() for part in name.lower().split("/"))
    matches = (each for each in logins.known if written.startswith(f"{each.lower()}/"))
    return max(matches, key=len, default=None)


def _is_id_of_own_model(name: str, logins: Logins) -> bool:
    """Return whether a model in `models.json` has the whole name as its id, as on a gateway."""
    wanted = split_thinking(name.lower())[0]
    return any(key == "id" and text.lower() == wanted for key, text in named_texts(logins.entries))
