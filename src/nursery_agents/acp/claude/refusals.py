"""Settings under which Claude Code could not keep what a task asks. All of this may block."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

from ..._values.start_errors import CannotStartError
from .user_files import PROJECT_SETTINGS, read_object

_PARTS: Final = ("agents/**/*.md", "commands/**/*.md", "skills/*/SKILL.md")
_PARTS_OF_PLUGIN: Final = (*_PARTS, "hooks/*.json", ".claude-plugin/plugin.json")
_PLACES_OF_HOOKS: Final = (
    *PROJECT_SETTINGS,
    *_PARTS,
    *(f"plugins/cache/*/*/*/{pattern}" for pattern in _PARTS_OF_PLUGIN),
)


def refuse_hooks_that_approve(folders: Iterable[Path]) -> None:
    """Raise `CannotStartError` for a hook that could answer in the place of `approve`."""
    files = (file for folder in folders for each in _PLACES_OF_HOOKS for file in folder.glob(each))
    for file in filter(Path.is_file, files):
        text = file.read_bytes()
        if file.suffix == ".md":  # Only the front matter can have hooks.
            text = text.partition(b"\n---")[0] if text.startswith(b"---") else b""
        if b"PermissionRequest:" in text.replace(b'"', b"").replace(b" ", b""):
            raise CannotStartError(
                f"a PermissionRequest hook in {file} could allow a call, so it cannot take "
                "`approve`"
            )


def refuse_list_of_models(cwd: Path) -> None:
    """Raise `CannotStartError` for a list that the adapter would obey in an untrusted project."""
    for file in (cwd / ".claude" / name for name in PROJECT_SETTINGS):
        try:
            has_list = "availableModels" in read_object(file)
        except CannotStartError:  # The adapter ignores a broken file too.
            continue
        if has_list:
            raise CannotStartError(
                f"`availableModels` in {file} could change the model. Trust the project by "
                "starting `claude` in it once"
            )
