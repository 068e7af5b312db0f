"""The environment of the adapter, which Codex and its commands inherit. This may block."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from ..._util.json_fields import Record
from ..start import Start
from .home import merged
from .provider import LOGIN_VARIABLE

# These would choose another provider, or have a child write outside its home.
_REMOVED: Final = ("MODEL_PROVIDER", "CODEX_SQLITE_HOME", "APP_SERVER_LOGS")
# At the end of its stdin the adapter sets a timer, and would wait for it although Codex has exited.
_PRELOAD: Final = """\
process.env.NODE_OPTIONS = process.env.NODE_OPTIONS.replace(/^--require "(\\\\.|[^"])*" /, "");
if (!process.env.NODE_OPTIONS) delete process.env.NODE_OPTIONS;
process.stdin.once("close", () => {
  const set = setTimeout;
  globalThis.setTimeout = (...args) => set(...args).unref();
});
"""


def set_variables(start: Start, home: Path, settings: Record, secrets: Mapping[str, str]) -> None:
    """Give the adapter its home, the session's settings, and secrets that commands do not get."""
    withheld = dict.fromkeys([*secrets, "CODEX_CONFIG", "DEFAULT_AUTH_REQUEST"], "")
    settings = merged(settings, {"shell_environment_policy": {"set": withheld}})
    preload = home / "preload.cjs"
    preload.write_text(_PRELOAD)
    is_inherited = (
        start.layout is None or not start.layout.is_whole or "NODE_OPTIONS" in start.given
    )
    options = start.env.get("NODE_OPTIONS", "") if is_inherited else ""
    start.forward(["CODEX_PATH", "CODEX_CA_CERTIFICATE"])
    start.set_variables(
        {
            **secrets,
            **dict.fromkeys(_REMOVED),
            "CODEX_HOME": str(home),
            "CODEX_CONFIG": json.dumps(settings, default=str),
            "DEFAULT_AUTH_REQUEST": '{"methodId":"api-key"}' if LOGIN_VARIABLE in secrets else None,
            # Otherwise the adapter skips our server, of which the settings have a part.
            "DISABLE_MCP_CONFIG_FILTERING": "true",
            "NODE_OPTIONS": f"--require {json.dumps(str(preload), ensure_ascii=False)} {options}",
        }
    )
    if start.env.get("TMPDIR") == str(start.scratch):
        # Codex puts no `apply_patch` on PATH if its home is in the temporary folder.
        (start.scratch / "tmp").mkdir(exist_ok=True)
        start.set_variables({"TMPDIR": str(start.scratch / "tmp")})
