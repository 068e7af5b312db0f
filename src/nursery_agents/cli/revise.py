"""The `revise` command, which sends a row of a batch back to its agent with feedback."""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from .. import Result, State, Supervisor
from .._merge.sending_back import CannotSendBackError
from ..store import Store, StoreError
from ..store._batch_rows import BatchRow, find_row
from ..store._files import locate, session_name, sessions_folder
from ..store._reader import Reader, open_reader
from .ending import report_result
from .exits import UsageError, checking_arguments
from .interrupts import Interrupts
from .progress import ChildProgress, showing_progress
from .sending_back import (
    BatchLaunch,
    SendingFlags,
    open_sender,
    read_launch,
    read_result_without_messages,
    require_key,
    require_sandbox_for_agents,
    require_values,
)
from .terminal import Terminal


def revise(
    key: str,
    feedback: str,
    /,
    *,
    batch: str | None = None,
    store: Path | None = None,
    json: bool = False,
    quiet: Annotated[bool, Parameter(alias="-q")] = False,
    flags: SendingFlags | None = None,
    terminal: Terminal,
) -> int:
    """Send a row back to its agent: the same conversation, branch, checks and restrictions.

    The new result takes the row's place in the batch. The exit codes are those of `run`.

    Args:
        key: The row's key or file, or its child's id.
        feedback: What to tell the agent.
        batch: The batch's name or the start of that, if several batches have the key.
        store: Default: NURSERY_AGENTS_STORE, or your state folder.
        json: Print the whole result as one line of JSON.
        quiet: Print no progress.
    """
    if not feedback.strip():
        raise UsageError("the feedback is empty")
    with checking_arguments():
        records = Store(store)
    with open_reader(records.path) as reader:
        row = find_row(reader, key, batch)
        earlier = _read_result_to_revise(reader, row)
        launch = read_launch(reader, row.current.status.batch or "", flags or SendingFlags())
    terminal.hide_secrets(launch.masker)
    require_key(launch, [earlier])
    interrupts = Interrupts()
    with showing_progress(terminal, quiet=quiet) as progress:
        send = partial(_send, records, launch, earlier, feedback, progress, interrupts)
        result = interrupts.run(send)
    code = report_result(terminal, result, as_json=json, quiet=quiet)
    if not quiet or result.state is not State.COMPLETED:
        with open_reader(records.path) as reader:
            terminal.say(_describe_row(find_row(reader, earlier.id), result))
    return code


def _read_result_to_revise(reader: Reader, row: BatchRow) -> Result[Any]:
    if row.live is not None:
        raise StoreError(f"{row.label} is still at work, as child {row.live.id}. Use `steer`")
    status = row.current.status
    result = read_result_without_messages(reader, status.id)
    if result is None or not row.current.is_verdict:
        raise StoreError(
            f"{row.label} is unfinished ({status.stop_reason}). Resume its batch first"
        )
    if not (sessions_folder(locate(reader.path)) / session_name(status.id)).exists():
        raise StoreError(
            f"the conversation of {row.label} was not kept. A store keeps that of a row whose "
            "agent has worked in a worktree, until `clean` removes the row's branch"
        )
    return result


async def _send(
    store: Store,
    launch: BatchLaunch,
    earlier: Result[Any],
    feedback: str,
    progress: ChildProgress | None,
    interrupts: Interrupts,
) -> Result[Any]:
    async with open_sender(store, launch, starts_agents=True) as sender:
        require_values(sender, [earlier])
        await require_sandbox_for_agents(sender, launch, [earlier])
        if sender.core.ledger.refusal is not None:
            raise UsageError(
                f"{sender.core.ledger.refusal}. Raise it with --budget, --max-tokens or --max-turns"
            )
        try:
            with checking_arguments():
                child = sender.spawn(await sender.prepare(earlier, feedback, "revise"))
        except CannotSendBackError as error:
            raise StoreError(f"this row cannot be sent back: {error}") from None
        interrupts.forward_to(Supervisor(sender.core))
        if progress is not None:
            await progress.follow(child)
    return await child.wait()


def _describe_row(row: BatchRow, result: Result[Any]) -> str:
    label = shlex.quote(row.label)
    if row.current.status.id != result.id:
        return f"{label} keeps its earlier result. Revise it again to give the feedback anew."
    changes = result.changes
    where = f", on {changes.branch} ({changes.summary})" if changes and changes.branch else ""
    if result.state is State.COMPLETED:
        return f"{label} now has this result{where}"
    return f"{label} now counts as failed{where}. What was merged before stays merged."
