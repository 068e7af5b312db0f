"""The requests that come before an agent's first prompt."""

from collections.abc import Generator, Sequence
from typing import Final, NamedTuple

from .._tools.answers import HOW_TO_ANSWER
from .._util.json_fields import Record, field, object_at
from .._values.start_errors import CannotStartError
from .._values.task import Task
from .profile import Profile
from .profiles import PROFILES
from .session_settings import Request, SessionSettings

_VERSION: Final = 1


class Opened(NamedTuple):
    """A session that is ready for its first prompt.

    Attributes:
        model: The session's model, as `provider/id`.
        preface: The text to send before the first prompt, if the agent takes no system prompt.
    """

    session_id: str
    model: str
    preface: str | None


def open_session(profile: Profile, servers: Sequence[Record]) -> Generator[Request, Record, Opened]:
    """Open a session with these MCP servers. Raises `CannotStartError`."""
    task = profile.task
    hello = {"protocolVersion": _VERSION, "clientCapabilities": profile.client_capabilities()}
    initialized = yield Request("initialize", hello)
    _check_agent(initialized, profile)
    yield from profile.greet(initialized)
    capabilities = object_at(initialized, "agentCapabilities", "sessionCapabilities")
    params: Record = {"cwd": str(task.cwd), "mcpServers": [*servers]}
    system_prompt = _system_prompt(task, capabilities)
    if system_prompt is not None:
        params["systemPrompt"] = system_prompt
    reply = yield Request("session/new", params | profile.session_options())
    settings = SessionSettings(field(reply, "sessionId", ""), reply)
    yield from profile.configure(settings)
    preface = _instructions(task) if system_prompt is None else None
    return Opened(settings.session_id, profile.name_model(settings), preface)


def _check_agent(initialized: Record, profile: Profile) -> None:
    version = initialized.get("protocolVersion")
    if version != _VERSION:
        raise CannotStartError(f"it speaks version {version!r:.20} of ACP, and not {_VERSION}")
    name = object_at(initialized, "agentInfo").get("name")
    for harness, known in PROFILES.items():
        # Without its profile, such an agent's failed turn could pass for an answer.
        if known.package and known.package.name == name and not isinstance(profile, known):
            raise CannotStartError(f"its command runs {name}, so name the harness {harness!r}")
    takes = object_at(initialized, "agentCapabilities", "promptCapabilities")
    if profile.task.images and takes.get("image") is not True:
        raise CannotStartError("it takes no images")


def _system_prompt(task: Task[object], capabilities: Record) -> Record | None:
    """Return the `systemPrompt` of a request, or None if none is needed or the agent takes none."""
    if task.base_prompt is not None:
        if object_at(capabilities, "systemPrompt", "mode").get("override") is None:
            raise CannotStartError("it cannot take `base_prompt`")
        text = "\n\n".join(filter(None, [task.base_prompt, _instructions(task)]))
        return {"mode": "override", "content": [{"type": "text", "text": text}]}
    if not _instructions(task) or capabilities.get("systemPrompt") is None:
        return None
    return {"mode": "append", "content": [{"type": "text", "text": _instructions(task)}]}


def _instructions(task: Task[object]) -> str | None:
    texts = [task.system_prompt, None if task.output_type is None else HOW_TO_ANSWER]
    return "\n\n".join(filter(None, texts)) or None
