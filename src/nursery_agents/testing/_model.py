"""A scripted model on loopback, and the agents' settings that point at it."""

import json
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal

import trio

from .._util.public import public_in
from .._util.scopes import open_transparent_nursery, protected_context
from .._util.threads import in_thread
from ..process.keepers.folders import Folder, sweep
from ..process.support import require_posix
from ..runners import SubprocessRunner
from . import _anthropic, _claude, _codex, _openai, _openai_responses
from ._script import DOLLARS_PER_MILLION, MODEL, Request, Script
from ._server import ScriptServer
from ._wire import AgentFormat, WireFormat

_FORMATS: Final[Mapping[str, WireFormat]] = {
    "openai-completions": _openai,
    "openai-responses": _openai_responses,
    "anthropic-messages": _anthropic,
}
_AGENTS: Final[Mapping[str, AgentFormat]] = {"claude": _claude, "codex": _codex}


@public_in("nursery_agents.testing")
class ScriptedModel:
    """A running scripted model. Get one from `open_scripted_model`.

    Attributes:
        name: The model's `provider/id`, which is the default model in `agent_dir`.
        agent_dir: The temporary folder that Pi takes for the user's configuration.
        env: The variables that make Pi use `agent_dir`, and Claude Code and Codex use this model.
        base_url: The address of the server, for a client that does not use `agent_dir`.
        api_key: The key that the server has made up. A request with any other key gets a 401.
    """

    def __init__(
        self, server: ScriptServer, folder: Path, base_url: str, env: Mapping[str, str]
    ) -> None:
        self.name = MODEL
        self.base_url = base_url
        self.api_key = server.key
        self.agent_dir = folder / "agent"
        self.env: Mapping[str, str] = {
            "PI_CODING_AGENT_DIR": str(self.agent_dir),
            "TMPDIR": str(folder),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            **env,
        }
        self._server = server

    @property
    def requests(self) -> Sequence[Request]:
        """The latest 1,000 requests, oldest first."""
        return list(self._server.requests)

    def runner(self, command: Sequence[str] | None = None, **options: Any) -> SubprocessRunner:
        """Return a `SubprocessRunner`, with these arguments, whose children use this model."""
        env = {**self.env, **(options.pop("env", None) or {})}
        return SubprocessRunner(command, env=env, **options)


def _configure_pi(model: ScriptedModel, api: str, settings: Mapping[str, Any]) -> None:
    """Write a Pi configuration whose default model is the scripted model. This blocks."""
    provider, model_id = MODEL.split("/")
    cost = {**DOLLARS_PER_MILLION, "cacheRead": 0, "cacheWrite": 0}
    # A task is refused a thinking level that its model lacks, so this model has them all.
    thinking = {"reasoning": True, "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"}}
    endpoint = {
        "baseUrl": model.base_url,
        "api": api,
        "apiKey": model.api_key,
        "models": [{"id": model_id, "cost": cost, "input": ["text", "image"], **thinking}],
    }
    agent_dir = model.agent_dir
    agent_dir.mkdir()
    (agent_dir / "models.json").write_text(json.dumps({"providers": {provider: endpoint}}))
    defaults = {"defaultProvider": provider, "defaultModel": model_id}
    (agent_dir / "settings.json").write_text(json.dumps({**defaults, **settings}))


def _configure_other_agents(folder: Path, origin: str, key: str) -> dict[str, str]:
    """Write the settings of each agent other than Pi, and return their variables. This blocks."""
    env: dict[str, str] = {}
    for name, agent in _AGENTS.items():
        (folder / name).mkdir()
        env |= agent.configure(folder / name, f"{origin}/{name}{agent.BASE_PATH}", key)
    return env


def _make_folder() -> Folder:
    """Make a temporary folder, after removing the folders that dead runs have left."""
    root = tempfile.gettempdir()
    sweep(root)
    return Folder.make(root)


@public_in("nursery_agents.testing")
@protected_context
async def open_scripted_model(
    script: Script,
    *,
    api: Literal[
        "openai-completions", "openai-responses", "anthropic-messages"
    ] = "openai-completions",
    settings: Mapping[str, Any] | None = None,
) -> AsyncIterator[ScriptedModel]:
    """Serve `script` as a model on loopback, for the length of the block.

    A request that the script does not cover cancels the block and raises `UnscriptedTaskError`.

    Args:
        api: The API to speak to Pi, by Pi's name for it: OpenAI's chat completions, OpenAI's
            Responses or Anthropic's Messages.
        settings: More entries for the `settings.json` that Pi will read.
    """
    if api not in _FORMATS:
        raise ValueError(f"api must be one of {', '.join(_FORMATS)}, not {api!r}")
    wire = _FORMATS[api]
    require_posix()
    folder = await in_thread(_make_folder)
    try:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        async with listener, open_transparent_nursery() as nursery:
            server = ScriptServer(script, wire, _AGENTS)
            origin = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
            root = Path(folder.tmp)
            env = await in_thread(partial(_configure_other_agents, root, origin, server.key))
            model = ScriptedModel(server, root, origin + wire.BASE_PATH, env)
            await in_thread(partial(_configure_pi, model, api, settings or {}))
            serve = partial(trio.serve_listeners, handler_nursery=nursery)
            await nursery.start(serve, server.serve, [listener])
            try:
                yield model
            finally:
                nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await in_thread(folder.remove)
