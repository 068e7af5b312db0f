"""A model with its own address, key or settings, and the rules for a task's choice of model."""

import math
from collections.abc import Mapping
from typing import Any, Final
from urllib.parse import urlsplit

import attrs

from .._util.errors import require_count, require_number, require_text
from .._util.public import public_in

# These APIs need nothing but an address and a key. The first is the default.
APIS: Final = (
    "openai-completions",
    "openai-responses",
    "anthropic-messages",
    "google-generative-ai",
    "mistral-conversations",
)
_NEEDED_PRICES: Final = ("input", "output")
_OPTIONAL_PRICES: Final = ("cache_read", "cache_write")
_USUAL_PORTS: Final = {"http": 80, "https": 443}


def _checked_url(url: str | None) -> str | None:
    """Return the URL without a final slash. No error shows the URL, which may hold a secret."""
    if url is None:
        return None
    url = require_text("base_url", url).strip()
    if "@" in url.partition("//")[2].partition("/")[0] or "?" in url or "#" in url:
        raise ValueError("base_url takes no login and no query. Give a key as api_key")
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in _USUAL_PORTS and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or " " in url or not url.isprintable():
        raise ValueError("base_url must be an address such as http://localhost:11434/v1")
    return url.rstrip("/")


def _checked_key(key: str | None) -> str | None:
    """Return the key without the newline that a file leaves on it. No error shows the key."""
    if key is None:
        return None
    key = require_text("api_key", key).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("api_key has a character that an HTTP header cannot carry")
    return key


def _checked_cost(cost: Mapping[str, float] | None) -> Mapping[str, float] | None:
    if cost is None:
        return None
    example = "dollars per million tokens, such as {'input': 0.2, 'output': 0.6}"
    if not isinstance(cost, Mapping):
        raise TypeError(f"cost must be a mapping of {example}")
    if not set(_NEEDED_PRICES) <= set(cost) <= {*_NEEDED_PRICES, *_OPTIONAL_PRICES}:
        raise ValueError(f"cost must be {example}. It may add {' and '.join(_OPTIONAL_PRICES)}")
    for name, price in cost.items():
        if not 0 <= require_number(f"cost[{name!r}]", price, "dollars") < math.inf:
            raise ValueError(f"cost[{name!r}] must be 0 or more, not {price}")
    return {name: float(price) for name, price in cost.items()}


def _checked_temperature(temperature: float | None) -> float | None:
    if temperature is None:
        return None
    if isinstance(temperature, bool) or not isinstance(temperature, int | float):
        raise TypeError(f"temperature must be a number, not {temperature!r}")
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be 0 or more, not {temperature}")
    return float(temperature)


@public_in("nursery_agents")
@attrs.frozen
class Model:
    """A model with an address, a key or settings that Pi's files need not have.

    A plain name that takes a `Model`'s place, for a subagent or as a fallback, keeps the
    temperature and the limit on the reply. It also keeps the address and the key, unless it names
    another provider.

    Attributes:
        name: With `base_url`, the server's name for the model. Otherwise Pi's name for it, which
            must be `provider/id` if there is an `api_key`.
        base_url: The server's address, such as "http://localhost:11434/v1". Results name the
            server's host and port as the provider.
        api_key: The key for this task's model calls, in place of any login. It is never stored.
        api: What the server speaks: "openai-completions", which is the default, "openai-responses",
            "anthropic-messages", "google-generative-ai" or "mistral-conversations".
        context_window: The tokens that the server takes in one call. Default: 128,000.
        cost: The server's dollars per million tokens of "input" and "output". "cache_read" and
            "cache_write" default to the price of input. A budget of cost needs a price.
        temperature: The temperature of each call. Default: the provider's.
        max_output_tokens: The limit on each reply. A reply that reaches it is a `token_limit`.
            Default: the model's own limit, or 16,384 with `base_url`.
    """

    name: str
    base_url: str | None = attrs.field(default=None, converter=_checked_url, kw_only=True)
    api_key: str | None = attrs.field(
        default=None, converter=_checked_key, repr=False, kw_only=True
    )
    api: str = attrs.field(default=APIS[0], kw_only=True)
    context_window: int | None = attrs.field(default=None, kw_only=True)
    cost: Mapping[str, float] | None = attrs.field(
        default=None, converter=_checked_cost, hash=False, kw_only=True
    )
    temperature: float | None = attrs.field(
        default=None, converter=_checked_temperature, kw_only=True
    )
    max_output_tokens: int | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        require_text("the model's name", self.name)
        if self.api not in APIS:
            raise ValueError(f"api must be one of {', '.join(APIS)}, not {self.api!r}")
        for name in ("context_window", "max_output_tokens"):
            if getattr(self, name) is not None:
                require_count(name, getattr(self, name))
        if self.base_url is None:
            misplaced = options_of(self).keys() & {"api", "context_window", "cost"}
            if misplaced:
                raise ValueError(f"{min(misplaced)} describes a server, so it goes with base_url")
        if self.api_key is not None and provider_of(self) is None:
            raise ValueError(
                "a key belongs to one provider, so name the model as provider/id, or give base_url"
            )


def provider_of(model: Model) -> str | None:
    """Return the name of a model's provider, or None if Pi has to search for the model."""
    if model.base_url is not None:
        parts = urlsplit(model.base_url)
        # With the port in it, the name is not that of one of the user's own providers.
        return f"{parts.hostname}:{parts.port or _USUAL_PORTS[parts.scheme]}"
    provider, slash, _ = model.name.partition("/")
    return provider.strip().lower() if slash and provider.strip() else None


def full_name(model: str | Model | None) -> str | None:
    """Return the name by which Pi is asked for a task's model."""
    if not isinstance(model, Model):
        return model
    return model.name if model.base_url is None else f"{provider_of(model)}/{model.name}"


def key_of(model: str | Model | None) -> str | None:
    return model.api_key if isinstance(model, Model) else None


def options_of(model: Model) -> dict[str, Any]:
    """Return the fields that are not at their defaults, as JSON data, without the name and key."""
    return attrs.asdict(
        model,
        filter=lambda field, value: (
            field.name not in ("name", "api_key") and value != field.default
        ),
    )


def in_place_of(usual: str | Model | None, chosen: str | Model | None) -> str | Model | None:
    """Return the model to use when a fallback or a subagent has `chosen` a model, or has not.

    A plain name must not drop a key silently, because the user's own login would then pay.
    """
    if not (isinstance(usual, Model) and isinstance(chosen, str)):
        return chosen or usual
    provider = provider_of(usual)
    named, slash, model_id = chosen.partition("/")
    is_same_provider = not slash or named.strip().lower() == provider
    model_id = model_id or chosen
    if is_same_provider and usual.base_url is not None:
        cost = usual.cost if model_id == usual.name else None
        return attrs.evolve(usual, name=model_id, cost=cost)
    if is_same_provider and usual.api_key is not None:
        return attrs.evolve(usual, name=f"{provider}/{model_id}")
    return Model(chosen, temperature=usual.temperature, max_output_tokens=usual.max_output_tokens)
