"""Writes and removes the extension file that makes the user's own Pi load `interactive.mjs`.

The functions here may block, so call them in a thread.
"""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, Final

from .._values.task import CHILD_VARIABLE

LOADER_NAME: Final = "nursery-agents.js"
_EXTENSION: Final = Path(__file__).with_name("interactive.mjs")
_FIRST_LINE: Final = "// Written by `nursery-agents install-extension`.\n"
# The file catches every error, because an extension that fails to load keeps Pi from starting. That
# would happen once this package has been uninstalled.
_BODY: Final = """
export default async function (pi) {
  if (process.env[childVariable]) return;
  try {
    const { parseArgs } = await import("@earendil-works/pi-coding-agent");
    (await import(extension)).default(pi, setUp, parseArgs);
  } catch (error) {
    const advice = `Run nursery-agents install-extension again, or delete ${self}`;
    const text = `No subagent tool: ${error.message}. ${advice}`;
    pi.on("session_start", (_event, ctx) => (ctx.hasUI ? ctx.ui.notify : console.error)(text));
  }
}
"""


def write(agent_folder: Path, set_up: dict[str, Any]) -> Path:
    """Write the file atomically, and return its path. Raises `OSError`."""
    file = _loader_path(agent_folder)
    names = {"self": str(file), "childVariable": CHILD_VARIABLE, "extension": str(_EXTENSION)}
    constants = {**names, "setUp": set_up}
    lines = [f"const {name} = {json.dumps(value)};\n" for name, value in constants.items()]
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_text("".join([_FIRST_LINE, *lines, _BODY]))
        os.replace(draft, file)
    return file


def remove(agent_folder: Path) -> Path | None:
    """Delete the file, and return its path if it existed. Raises `OSError`."""
    file = _loader_path(agent_folder)
    if not file.exists():
        return None
    file.unlink()
    return file


def _loader_path(agent_folder: Path) -> Path:
    """Return the file's path. Raises `FileExistsError` if someone else's file is there."""
    file = agent_folder / "extensions" / LOADER_NAME
    if file.exists() and not file.read_bytes().startswith(_FIRST_LINE.encode()):
        raise FileExistsError(f"{file} was not written by this command, and is left as it is")
    return file
