"""Compares a Pi's state with what was asked of it, before it gets a prompt. This does no I/O.

When Pi cannot have the model or the settings that were asked for, it goes on with others, and at
most prints a warning. `preflight.py` says what to expect, and `checks.mjs` checks what only code
inside Pi can see.
"""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Final, Protocol

import attrs

from .._util.json_fields import Record, field
from .._values.lifecycle import StopReason
from .._values.start_errors import CannotStartError
from .._values.task_checks import THINKING_LEVELS
from .settings import LockedError

_LOCK_IS_HELD: Final = "Lock file is already being held"
# This matches the warning of both newer and older versions of Pi. Either the group `file` or the
# group `scope` says which file was not read.
_UNREAD_SETTINGS: Final = re.compile(
    r"Warning: (?:Invalid settings file (?P<file>.*?settings\.json):"
    r"|\([a-z ]+, (?P<scope>global|project) settings\)) (?P<why>[^\n\x1b]*)"
)
_UNMATCHED_PATTERN: Final = re.compile(r'No models match pattern "(.*)"')
# Pi keeps 4,096 tokens of a window in reserve, and its own instructions take over 1,000. In a
# smaller window than this, Pi asks for a reply of one token.
SMALLEST_WINDOW: Final = 6000
HOW_TO_WIDEN: Final = (
    "Serve the model with a larger context, such as 32,768 tokens (llama.cpp: -c; Ollama: "
    "OLLAMA_CONTEXT_LENGTH), and give that size as context_window, or as contextWindow in "
    "models.json"
)
_HOW_TO_LIST: Final = "`nursery-agents pi --list-models` lists the models that you can use"


@attrs.frozen
class ChosenModel:
    """The model that Pi has chosen, as its state describes it."""

    provider: str
    id: str
    title: str
    is_virtual: bool

    @classmethod
    def of(cls, state: Record) -> "ChosenModel | None":
        """Read the model from Pi's state.

        Return None if Pi has no model, which Pi itself explains when it gets the prompt.
        """
        model: Record = field(state, "model", {})
        provider = field(model, "provider", "unknown")
        if provider == "unknown":
            return None
        is_virtual = model.get("api") == "pi-virtual"
        return cls(provider, field(model, "id", ""), field(model, "name", ""), is_virtual)

    @property
    def name(self) -> str:
        return f"{self.provider}/{self.id}"

    def is_called(self, name: str) -> bool:
        """Return whether `name` is exactly the model's `provider/id`, or its id alone.

        An id may have a slash of its own, and `name` may end in a thinking level.
        """
        written = "/".join(part.strip() for part in name.lower().split("/"))
        return not {self.name.lower(), self.id.lower()}.isdisjoint(
            (written, split_thinking(written)[0])
        )


class ModelRule(Protocol):
    """A rule that says which models Pi may choose for a child."""

    def check(self, chosen: ChosenModel, warnings: str) -> None:
        """Raise `CannotStartError` if Pi has chosen a model that breaks the rule."""


@attrs.frozen
class NamedModel:
    """The rule for a model that the task, its agent or the runner names.

    A name with a slash must match exactly. Pi searches for any other name, and any match will do.
    """

    name: str

    def check(self, chosen: ChosenModel, warnings: str) -> None:
        if "/" in self.name and not chosen.is_called(self.name):
            raise CannotStartError(
                f"the task is for the model {self.name}, but Pi took {chosen.name}. "
                f"A name with a slash must be exact; {_HOW_TO_LIST}"
            )


@attrs.frozen
class SessionModel:
    """The rule for the model that a session remembers. The fields are `RememberedModel`'s."""

    used: str
    selected: str | None

    def check(self, chosen: ChosenModel, warnings: str) -> None:
        if chosen.name != self.used and not (chosen.is_virtual and chosen.name == self.selected):
            raise CannotStartError(
                f"the session's model {self.used} is not available, and Pi would send the history "
                f"to {chosen.name}. Make that model available again, or name a model in the task",
                StopReason.SESSION_ERROR,
            )


@attrs.frozen
class DefaultModel:
    """The rule for the default model in Pi's settings.

    Attributes:
        is_passed: Pi got the name as `--model`, so it takes a model with a similar name or no
            model. A quite different model is then the choice of one of the user's extensions.
        alternative: The default with the project's settings included. It is allowed too, because an
            extension may have declared the project trusted.
    """

    name: str
    is_passed: bool
    alternative: str | None

    def check(self, chosen: ChosenModel, warnings: str) -> None:
        wanted = split_thinking(self.name.lower())[0]
        if chosen.name.lower() in (wanted, self.name.lower()) or chosen.name == self.alternative:
            return
        if "/" not in wanted and chosen.id.lower() == wanted:
            return
        if not self.is_passed or wanted.partition("/")[2] in f"{chosen.id}\n{chosen.title}".lower():
            raise _lost_default(self.name, chosen)


@attrs.frozen
class EnabledModels:
    """The rule for `enabledModels` or `--models`. Among the matches, Pi prefers `default`."""

    patterns: tuple[str, ...]
    default: str | None

    def check(self, chosen: ChosenModel, warnings: str) -> None:
        unmatched = set(_UNMATCHED_PATTERN.findall(warnings))
        if self.default is not None and chosen.is_called(self.default):
            return
        if unmatched.issuperset(self.patterns):
            raise CannotStartError(
                f"none of the enabled models ({', '.join(self.patterns)}) is available, "
                f"and Pi took {chosen.name}; {_HOW_TO_LIST}"
            )
        for pattern in unmatched:
            glob = f"*{split_thinking(pattern.lower())[0]}*"
            if self.default is not None and fnmatchcase(self.default.lower(), glob):
                raise _lost_default(self.default, chosen)


@attrs.frozen
class Thinking:
    """A thinking level, which Pi replaces with the nearest level that the model has.

    Attributes:
        is_required: The level was asked for this task. A level from an agent file or from a
            parent is meant for any model, so the nearest level will do.
        model_name: The name that ends in the level, if the level was given in that way.
    """

    level: str
    is_required: bool
    model_name: str | None = None

    def check(self, chosen: ChosenModel, level: object) -> str | None:
        """Compare Pi's level with this level. Return a remark, or raise `CannotStartError`."""
        is_part_of_id = self.model_name is not None and chosen.id.endswith(f":{self.level}")
        if level in (None, self.level) or is_part_of_id:
            return None
        text = (
            f"the model {chosen.name} has no thinking level {self.level!r}, and Pi took {level!r}"
        )
        if self.is_required:
            raise CannotStartError(
                f"{text}. Ask for that level or for none. If the model can think, "
                'give it "reasoning": true in models.json'
            )
        return text


@attrs.frozen(kw_only=True)
class Expected:
    """What one child's Pi must have loaded and chosen before it gets a prompt.

    Attributes:
        settings_files: The settings files that are in force and not empty, by Pi's name for their
            scope.
        address: The `provider/id` and the `baseUrl` of the named model, as `models.json` has them.
        has_own_models: The model may be from `models.json`.
        login: The only provider whose login the Pi has, if it is in a sandbox.
    """

    model: ModelRule | None
    thinking: Thinking | None
    settings_files: dict[str, str]
    trust_file: Path
    address: tuple[str, str] | None
    has_own_models: bool
    login: str | None = None

    @property
    def needs_state(self) -> bool:
        """Whether there is anything to check, so that Pi must be asked for its state."""
        rules = (self.model, self.thinking, self.settings_files, self.has_own_models, self.login)
        return any(rules)

    def check(self, state: Record, warnings: str) -> str | None:
        """Compare Pi's answer to `get_state` and its warnings so far. Return a remark, if any.

        Raises `CannotStartError`, which is a `LockedError` if another start may succeed.
        """
        self._check_settings(warnings)
        chosen = ChosenModel.of(state)
        if chosen is None:
            return None
        if self.model is not None:
            self.model.check(chosen, warnings)
        if self.login and chosen.provider.lower() != self.login.lower() and not chosen.is_virtual:
            raise CannotStartError(
                f"Pi took the model {chosen.name}, but its sandbox has only the login of "
                f"{self.login}. Name the model in full, as provider/id; {_HOW_TO_LIST}"
            )
        name, url = self.address or (None, None)
        if name == chosen.name and state["model"].get("baseUrl", url) != url:
            raise CannotStartError(
                f"Pi has another baseUrl for {name} than models.json gives. "
                "`nursery-agents pi --list-models` shows any error in that file"
            )
        window = state["model"].get("contextWindow")
        if isinstance(window, int | float) and 0 < window < SMALLEST_WINDOW:
            raise CannotStartError(
                f"the model {chosen.name} has a context window of {window:,} tokens. Pi keeps "
                f"4,096 in reserve, which leaves no room for a reply. {HOW_TO_WIDEN}"
            )
        return self.thinking.check(chosen, state.get("thinkingLevel")) if self.thinking else None

    def lock_that_caused_exit(self, stderr: str) -> LockedError | None:
        """Return the error for the lock that made Pi exit as it started, if a lock did."""
        try:
            self._check_settings(stderr)
        except CannotStartError as error:
            return error if isinstance(error, LockedError) else None
        # Node prints the error's `file`, which for this lock is the folder of `trust.json`.
        if f"Error: {_LOCK_IS_HELD}" in stderr and f"{self.trust_file.parent.name}'" in stderr:
            return LockedError(self.trust_file)
        return None

    def _check_settings(self, warnings: str) -> None:
        for warning in _UNREAD_SETTINGS.finditer(warnings):
            # Pi also warns of the settings of a project that is not trusted.
            file = self.settings_files.get(warning["scope"] or self._scope(warning["file"]))
            if file:
                if _LOCK_IS_HELD in warning["why"]:
                    raise LockedError(Path(file))
                raise CannotStartError(f"Pi could not read {file}: {warning['why']}")

    def _scope(self, file: str) -> str:
        is_users = file == self.settings_files.get("global")
        return "project" if file.endswith("/.pi/settings.json") and not is_users else "global"


def split_thinking(name: str) -> tuple[str, str | None]:
    """Split a model's name such as `big:high` into the model and the thinking level, if any."""
    model, colon, level = name.rpartition(":")
    return (model, level) if colon and level in THINKING_LEVELS else (name, None)


def _lost_default(name: str, chosen: ChosenModel) -> CannotStartError:
    return CannotStartError(
        f"your default model {name} is not available, and Pi took {chosen.name}. "
        f"Correct Pi's settings, or name a model in the task; {_HOW_TO_LIST}"
    )
