"""Which provider and account each of a supervisor's tasks uses."""

from collections import OrderedDict
from pathlib import Path
from typing import Final, NamedTuple
from weakref import WeakValueDictionary

from .._secrets.detection import find_secrets
from .._values.context import Independent
from .._values.harness import PI, is_pi
from .._values.identity import digest
from .._values.model import Model, full_name, in_place_of
from .._values.task import Task
from .provider import Provider

_KEPT_ROUTES: Final = 10_000
# Variables whose names end so tell an agent where its logins or its server are.
_PLACES: Final = ("HOME", "_CONFIG_DIR", "_BASE_URL")


class Route(NamedTuple):
    """All that decides which provider and account a task uses, as far as the task tells.

    Attributes:
        harness: Each agent program has its own logins, so two share no account.
        choice: Tasks that have the same choice and surroundings get the same model.
        account: A digest of the credentials and the server that the task brings, or "" for none.
        is_fallback: The model stands in for another, so it gets its own chance even if the two have
            the same provider.
        surroundings: The session and the folder, which seldom name a model of their own.
    """

    harness: str
    choice: tuple[object, ...]
    account: str
    is_fallback: bool
    surroundings: tuple[object, ...] = ()

    @property
    def anywhere(self) -> "Route":
        """The route that stands for this route's choice in any surroundings."""
        return self._replace(surroundings=())


def route_of(task: Task[object], cwd: Path, fallback_model: str | Model | None = None) -> Route:
    chosen = in_place_of(task.model, fallback_model)
    name = full_name(chosen)
    choice: tuple[object, ...] = (name,)
    surroundings: tuple[object, ...] = ()
    if name is None:  # An agent file, a session or the project's settings may name the model.
        session = None if isinstance(task.context, Independent) else task.context
        choice = (task.agent, full_name(task.parent_defaults.model))
        surroundings = (session, cwd)
    model = in_place_of(task.parent_defaults.model, chosen)
    account = _account_of(task, model)
    return Route(task.harness or PI, choice, account, fallback_model is not None, surroundings)


def _account_of(task: Task[object], model: str | Model | None) -> str:
    if isinstance(model, Model) and (model.base_url or model.api_key):
        return digest([model.base_url, model.api_key])
    if not task.env:
        return ""
    places: object = task.env.get("PI_CODING_AGENT_DIR")
    if not is_pi(task.harness):
        places = {name: task.env[name] for name in sorted(task.env) if name.endswith(_PLACES)}
    credentials = [sorted(find_secrets(task.env)), places]
    return digest(credentials) if any(credentials) else ""


class Providers:
    """The providers that a supervisor's children have called.

    Only an agent can tell which provider a task's model has, so the first call on each route shows
    the provider for the tasks that follow.

    Attributes:
        allowed_wait: For how many seconds a child may wait with no reply from its model.
    """

    def __init__(self, allowed_wait: float) -> None:
        self.allowed_wait = allowed_wait
        self._by_account: WeakValueDictionary[tuple[str, ...], Provider] = WeakValueDictionary()
        self._by_route: OrderedDict[Route, Provider] = OrderedDict()

    def find(self, route: Route) -> Provider | None:
        return self._by_route.get(route)

    def learn(self, route: Route, model: str) -> Provider:
        """Return the provider of a `provider/id` that a task on this route calls."""
        name = model.partition("/")[0]
        key = (route.harness, name, route.account, model if route.is_fallback else "")
        provider = self._by_account.get(key)
        if provider is None:
            if route.harness not in (PI, name):
                name = f"{name} ({route.harness})" if name else route.harness
            provider = self._by_account[key] = Provider(name)
        self._by_route[route] = provider
        self._by_route.move_to_end(route)
        if len(self._by_route) > _KEPT_ROUTES:
            self._by_route.popitem(last=False)
        return provider
