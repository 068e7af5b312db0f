"""The `diff` command, which prints the changes of a row, or of all rows of a batch."""

import codecs
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from .._util.threads import in_thread
from .._values.task_record import label_of
from .._workspace.branches.diffs import ChangedFile, find_span, list_changed_files, stream_patch
from .._workspace.commands import Commands, open_git_commands
from .._workspace.git import Repository, WorktreeError
from ..batch._work import FoundWork, RecordedWork, find_work, read_work
from ..store import Store
from ..store._batch_rows import find_batch_name, find_child, find_row, read_batch_rows
from ..store._reader import Reader
from .exits import FAILED, OK, UsageError, checking_arguments
from .terminal import Terminal
from .text import columns, printable


class _Shown(NamedTuple):
    """A child whose changes are asked for. `span` has the commits to compare, if git has them."""

    work: RecordedWork
    found: FoundWork | None
    span: tuple[str, str] | None

    @property
    def label(self) -> str:
        status = self.work.status
        return label_of(status.key, status.row_name, status.id)

    @property
    def obstacle(self) -> str | None:
        """Why the child's work cannot be shown, although there may be some."""
        changes = self.work.changes
        if self.span is not None or not self.work.has_worktree:
            return None
        if not self.work.status.state.is_terminal:
            return "it has not ended"
        if self.found is None:
            return f"no repository is at {self.work.status.cwd}"
        if changes is not None and changes.commit is not None:
            return f"the branch {changes.branch} has been deleted, and its work is gone"
        if self.found.branch is not None:
            return f"no result tells the base of its branch, {self.found.branch}"
        return "it has no result" if changes is None else None


def diff(
    key: str | None = None,
    /,
    *,
    batch: str | None = None,
    stat: bool = False,
    store: Path | None = None,
    terminal: Terminal,
) -> int:
    """Print the changes of a row, or of all rows of a batch, as a patch that `git apply` takes.

    Exits with 1 if some work cannot be shown.

    Args:
        key: A row's key or file, or a child's id.
        batch: The batch's name or the start of that. Without a key, all its rows are shown.
        stat: Print only counts. For a batch, also name the files that several rows changed.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
    """
    if key is None and batch is None:
        raise UsageError("give a row's key, or --batch NAME")
    if key is not None and not key.strip():
        raise UsageError("the key is empty")
    try:
        with checking_arguments():
            return trio.run(_diff, terminal, Store(store), key, batch, stat)
    except WorktreeError as error:
        terminal.complain(str(error))
        return FAILED


async def _diff(
    terminal: Terminal, store: Store, key: str | None, batch: str | None, stat: bool
) -> int:
    works = await store._read(partial(_read_works, key=key, batch=batch))
    if not any(work.has_worktree for work in works):
        subject = "no row of the batch has had a" if key is None else f"{key} had no"
        terminal.complain(f"{subject} worktree, so no changes were recorded")
        return FAILED
    async with open_git_commands() as commands:
        found = await find_work(commands, works)
        shown = [_locate(work, found.get(work.status.id)) for work in works]
        if stat:
            files = await _list_files(commands, shown)
            describe = _describe_files if key else partial(_describe_rows, shown)
            await in_thread(lambda: terminal.emit(describe(files)))
        else:
            for each in shown:
                await _print_patch(terminal, commands, each, has_heading=key is None)
    await in_thread(partial(_print_notes, terminal, shown, is_alone=key is not None))
    return FAILED if any(each.obstacle for each in shown if key or each.work.changes) else OK


def _read_works(reader: Reader, key: str | None, batch: str | None) -> list[RecordedWork]:
    if key is None:
        rows = read_batch_rows(reader, find_batch_name(reader, batch or ""))
        return [read_work(reader, row.current.status) for row in rows if not row.is_dropped]
    status = find_child(reader, key, batch).status
    if status.batch is not None and not status.state.is_terminal:  # The row may have earlier work.
        status = find_row(reader, status.id).current.status
    return [read_work(reader, status)]


def _locate(work: RecordedWork, found: FoundWork | None) -> _Shown:
    span = None if found is None else find_span(work.as_stored()[-1], found.state)
    return _Shown(work, found, span)


async def _print_patch(
    terminal: Terminal, commands: Commands, shown: _Shown, *, has_heading: bool
) -> None:
    if shown.found is None or shown.span is None:
        return
    if has_heading:  # `git apply` skips such a line.
        status = shown.work.status
        heading = f"# {shown.label} ({status.state}, {_describe_merge(shown)}, child {status.id})"
        await in_thread(partial(terminal.emit, columns([[heading]])))
    is_exact = not terminal.stdout_is_tty
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    async def write(data: bytes) -> None:
        if not is_exact:  # A changed line ending must show too.
            data = printable(decoder.decode(data).replace("\r", "\\r")).encode()
        await trio.to_thread.run_sync(terminal.emit_bytes, data, abandon_on_cancel=True)

    repository = shown.found.state.repository
    await stream_patch(commands, repository, shown.span, write, with_binary=is_exact)


async def _list_files(commands: Commands, shown: Sequence[_Shown]) -> dict[str, list[ChangedFile]]:
    """Return the changed files by child's id."""
    spans: dict[Repository, dict[str, tuple[str, str]]] = defaultdict(dict)
    for work, found, span in shown:
        if found is not None and span is not None:
            spans[found.state.repository][work.status.id] = span
    files: dict[str, list[ChangedFile]] = {}
    for repository, by_id in spans.items():
        lists = await list_changed_files(commands, repository, [*by_id.values()])
        files.update(zip(by_id, lists, strict=True))
    return files


def _describe_files(files: dict[str, list[ChangedFile]]) -> str:
    lines = []
    for changed in files.values():
        for file in changed:
            name = file.path if file.path == file.old_path else f"{file.old_path} => {file.path}"
            counts = f"+{file.insertions} -{file.deletions}"
            lines.append((name, "binary" if file.insertions is None else counts))
    return columns(lines) + "".join(f"{_sum_up(changed)}\n" for changed in files.values())


def _describe_rows(shown: Sequence[_Shown], files: dict[str, list[ChangedFile]]) -> str:
    lines = [("ROW", "STATE", "CHANGES", "MERGED")]
    rows_by_file = defaultdict(list)
    for each in shown:
        status = each.work.status
        if each.found is None or status.id not in files:
            lines.append((each.label, status.state, "unknown" if each.obstacle else "none", ""))
            continue
        changed = files[status.id]
        lines.append((each.label, status.state, _sum_up(changed), _describe_merge(each)))
        for path in {path for file in changed for path in (file.path, file.old_path)}:
            rows_by_file[each.found.state.repository.top, path].append(each.label)
    has_several = len({top for top, _ in rows_by_file}) > 1
    shared = [
        (f"{top}/{path}" if has_several else path, ", ".join(labels))
        for (top, path), labels in sorted(rows_by_file.items())
        if len(labels) > 1
    ]
    if not shared:
        return f"{columns(lines)}\nNo file was changed by several rows.\n"
    return f"{columns(lines)}\n{columns([('CHANGED BY SEVERAL', 'ROWS'), *shared])}"


def _sum_up(files: Sequence[ChangedFile]) -> str:
    insertions = sum(file.insertions or 0 for file in files)
    deletions = sum(file.deletions or 0 for file in files)
    return f"{len(files)} {'file' if len(files) == 1 else 'files'}, +{insertions} -{deletions}"


def _describe_merge(shown: _Shown) -> str:
    merged = None if shown.found is None else shown.found.state.merged
    return "not merged" if merged is None else f"merged into {merged.branch}"


def _print_notes(terminal: Terminal, shown: Sequence[_Shown], *, is_alone: bool) -> None:
    """Say what the output lacks, and for a single row also why the output is empty."""
    for each in shown:
        changes = each.work.changes
        outside = [*(changes.refs if changes else ()), *(each.found.folders if each.found else ())]
        if each.obstacle is not None:
            if is_alone or each.work.status.state.is_terminal:
                terminal.complain(f"cannot show {each.label}: {each.obstacle}")
        elif is_alone and each.span is None and not outside:
            terminal.say(f"{each.label} changed nothing")
        if outside and each.work.status.state.is_terminal:
            terminal.say(f"note: {each.label} left work outside its patch: {', '.join(outside)}")
