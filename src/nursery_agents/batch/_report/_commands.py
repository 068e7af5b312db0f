"""The shell commands that a report offers for copying."""

import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

import attrs

from ..._values.context import state_folder
from ..._values.lifecycle import State
from ...store import Store
from ...store._files import locate
from ._child import ChildEntry
from ._work import WorkEntry

_FEEDBACK: Final = "YOUR FEEDBACK"
_CHECK: Final = "YOUR CHECK"
_LABEL_CHARS: Final = 200
# A command would take such a label for an option, or the label is masked. An id is used instead.
_UNSAFE_LABEL: Final = re.compile(r"\A-|\[secret:")


@attrs.frozen(kw_only=True)
class CommandsToCopy:
    """The commands on a page, each under its name.

    Attributes:
        store_option: What every command ends with, which is nothing for the default store.
        of_children: The commands of each child that had a worktree, by the child's id.
    """

    store_option: str
    of_batch: dict[str, str]
    of_children: dict[str, dict[str, str]]


def write_commands(
    store: Path, batch: str | None, children: Sequence[ChildEntry], work: Mapping[str, WorkEntry]
) -> CommandsToCopy:
    """Return the commands for a report on `batch`, or with None on every child. This blocks."""
    store_option = "" if _is_default(store) else f" {_option('store', str(store))}"

    def command(*words: str) -> str:
        return " ".join(["nursery-agents", *words]) + store_option

    rows = [child for child in children if child.row == child.id]
    uses = Counter((child.batch, child.label) for child in rows)
    of_children = {}
    for child in (child for child in children if child.work is not None):
        label = child.label or ""
        is_unique = child.row == child.id and uses[child.batch, child.label] == 1
        name = _quote(label) if label and is_unique and _is_safe(label) else child.id
        in_batch = [_option("batch", child.batch)] if child.batch else []
        commands = {}
        if child.id in work:
            commands["diff"] = command("diff", name, *in_batch)
        if child.role == "task" and child.batch and child.state is not State.CANCELLED:
            commands["revise"] = command("revise", name, _quote(_FEEDBACK), *in_batch)
        of_children[child.id] = commands
    of_batch = {}
    if batch is not None and work:
        tasks = [child for child in children if child.role == "task"]
        named = _option("batch", batch)
        into = _option("into", _branch_to_merge_into(batch, work))
        of_batch = {
            "merge": command("merge", named, into, _option("verify", _shared_check(tasks))),
            "clean": command("clean", named),
        }
    return CommandsToCopy(store_option=store_option, of_batch=of_batch, of_children=of_children)


def _is_default(store: Path) -> bool:
    """Whether a command finds the store by itself, with this environment's variable or without."""
    return locate(store) == locate(Store().path) == locate(state_folder() / "store.db")


def _is_safe(label: str) -> bool:
    return label.isprintable() and len(label) <= _LABEL_CHARS and not _UNSAFE_LABEL.search(label)


def _branch_to_merge_into(batch: str, work: Mapping[str, WorkEntry]) -> str:
    """Return the branch on which `merge` has begun, or else a name for a new branch."""
    begun = Counter(entry.merged_into for entry in work.values() if entry.is_merged_by_us)
    commonest = begun.most_common(1)[0][0] if begun else None
    return commonest or "-".join(["merged", *re.findall(r"[A-Za-z0-9]+", batch[:60])])


def _shared_check(tasks: Sequence[ChildEntry]) -> str:
    """Return the shell command that checked every task, or else words for the user to replace."""
    checks = {child.check for child in tasks}
    return (checks.pop() if len(checks) == 1 else None) or _CHECK


def _option(name: str, value: str) -> str:
    return f"--{name}{'=' if value.startswith('-') else ' '}{_quote(value)}"


def _quote(word: str) -> str:
    """Quote a word for a shell. A character that a page cannot show is written as its bytes."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escape, word)) + "'"


def _escape(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    is_raw_byte = "\udc80" <= character <= "\udcff"
    data = character.encode(errors="surrogateescape" if is_raw_byte else "surrogatepass")
    return "".join(f"\\{byte:03o}" for byte in data)
