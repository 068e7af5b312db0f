"""The requests that come before an agent's first prompt."""

import re
from collections.abc import Generator, Sequence
from typing import Final, NamedTuple

from .._tools.answers import HOW_TO_ANSWER
from .._util.json_fields import Record, field, object_at
from .._values.context import Forked, Independent
from .._values.start_errors import CannotStartError
from .._values.task import Task
from .connection import RemoteError
from .profile import Profile, read_error
from .profiles import PROFILES
from .saved_session import refusal
from .session_settings import Request, SessionSettings

_VERSION: Final = 1


class Opened(NamedTuple):
    """A session that is ready for its first prompt.

    Attributes:
        model: The session's model, as `provider/id`.
        preface: The text to send before the first prompt, if the agent takes no system prompt.
        can_fork: The agent can copy one of the sessions that it keeps.
    """

    session_id: str
    model: str
    preface: str | None
    can_fork: bool = False


def open_session(
    profile: Profile, servers: Sequence[Record], earlier_id: str | None = None
) -> Generator[Request, Record, Opened]:
    """Open a session with these MCP servers, or go on with one. Raises `CannotStartError`."""
    task = profile.task
    hello = {"protocolVersion": _VERSION, "clientCapabilities": profile.client_capabilities()}
    initialized = yield Request("initialize", hello)
    _check_agent(initialized, profile)
    capabilities = object_at(initialized, "agentCapabilities", "sessionCapabilities")
    params: Record = {"cwd": str(task.cwd), "mcpServers": [*servers]}
    system_prompt = _system_prompt(profile, capabilities)
    if system_prompt is not None:
        params["systemPrompt"] = system_prompt
    params |= profile.session_options()
    method = _method_to_go_on(profile, initialized)
    if earlier_id is None:
        reply = yield Request("session/new", params)
        session_id = field(reply, "sessionId", "")
    else:
        assert method is not None
        reply = yield from _go_on(Request(method, {**params, "sessionId": earlier_id}))
        session_id = field(reply, "sessionId", "") if method == "session/fork" else earlier_id
    settings = SessionSettings(session_id, reply)
    yield from profile.configure(settings)
    preface = _instructions(task) if system_prompt is None else None
    can_fork = capabilities.get("fork") is not None
    return Opened(settings.session_id, profile.name_model(settings), preface, can_fork)


def whole_instructions(task: Task[object]) -> str:
    """Return all that a task puts in the agent's system prompt."""
    return "\n\n".join(filter(None, [task.base_prompt, _instructions(task)]))


def _method_to_go_on(profile: Profile, initialized: Record) -> str | None:
    """Return the request that opens an earlier session in the way that the task's context needs."""
    context = profile.task.context
    if isinstance(context, Independent):
        return None
    capabilities = object_at(initialized, "agentCapabilities")
    offered = object_at(capabilities, "sessionCapabilities")
    if isinstance(context, Forked) and profile.session_files() is None:
        if offered.get("fork") is None:
            raise refusal("it cannot fork a session")
        return "session/fork"
    if offered.get("resume") is not None:  # In a home of the child's own, the session is a copy.
        return "session/resume"
    if capabilities.get("loadSession") is True:
        return "session/load"
    raise refusal("it can neither resume nor load a session, so it cannot be persistent")


def _go_on(request: Request) -> Generator[Request, Record, Record]:
    try:
        return (yield request)
    except RemoteError as error:
        if read_error(error).provider_error is not None:
            raise
        raise refusal(f"it could not open the earlier session: {error}") from None


def _check_agent(initialized: Record, profile: Profile) -> None:
    version = initialized.get("protocolVersion")
    if version != _VERSION:
        raise CannotStartError(f"it speaks version {version!r:.20} of ACP, and not {_VERSION}")
    about = object_at(initialized, "agentInfo")
    name, release = field(about, "name", ""), field(about, "version", "")
    pinned = profile.package
    if pinned and (name != pinned.name or _numbers(release) < _numbers(pinned.version)):
        raise CannotStartError(
            f"its command runs {name!r:.80} {release:.20}, and not {pinned.name} {pinned.version} "
            f"or later. Run `nursery-agents install-harness {profile.task.harness}`"
        )
    for harness, known in PROFILES.items():
        # Without its profile, such an agent's failed turn could pass for an answer.
        if known.package and known.package.name == name and not isinstance(profile, known):
            raise CannotStartError(f"its command runs {name}, so name the harness {harness!r}")
    takes = object_at(initialized, "agentCapabilities", "promptCapabilities")
    if profile.task.images and takes.get("image") is not True:
        raise CannotStartError("it takes no images")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)[:3]]


def _system_prompt(profile: Profile, capabilities: Record) -> Record | None:
    """Return the `systemPrompt` of a request, or None if none is needed or the agent takes none."""
    task = profile.task
    if task.base_prompt is not None and not profile.sets_base_prompt:
        if object_at(capabilities, "systemPrompt", "mode").get("override") is None:
            raise CannotStartError("it cannot take `base_prompt`")
        return {"mode": "override", "content": [{"type": "text", "text": whole_instructions(task)}]}
    if not _instructions(task) or capabilities.get("systemPrompt") is None:
        return None
    return {"mode": "append", "content": [{"type": "text", "text": _instructions(task)}]}


def _instructions(task: Task[object]) -> str | None:
    texts = [task.system_prompt, None if task.output_type is None else HOW_TO_ANSWER]
    return "\n\n".join(filter(None, texts)) or None
