"""The file in the user's Pi folder that loads `interactive.mjs`. All of this may block."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any, Final

from .._values.task import CHILD_VARIABLE

LOADER_NAME: Final = "nursery-agents.js"
_EXTENSION: Final = Path(__file__).with_name("interactive.mjs")
_FIRST_LINE: Final = "// Written by `nursery-agents install-extension`.\n"
# An extension that does not load keeps Pi from starting, as after the package has been removed.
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
    """It appears whole or not at all. Raises `OSError`."""
    file = _ours(agent_folder)
    names = {"self": str(file), "childVariable": CHILD_VARIABLE, "extension": str(_EXTENSION)}
    lines = [f"const {n} = {json.dumps(v)};\n" for n, v in {**names, "setUp": set_up}.items()]
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=file.parent) as folder:
        (draft := Path(folder, "draft")).write_text("".join([_FIRST_LINE, *lines, _BODY]))
        os.replace(draft, file)
    return file


def remove(agent_folder: Path) -> Path | None:
    """Return the file, if there was one. Raises `OSError`."""
    if not (file := _ours(agent_folder)).exists():
        return None
    file.unlink()
    return file


def _ours(agent_folder: Path) -> Path:
    file = agent_folder / "extensions" / LOADER_NAME
    if file.exists() and not file.read_bytes().startswith(_FIRST_LINE.encode()):
        raise FileExistsError(f"{file} was not written by this command, and is left as it is")
    return file
