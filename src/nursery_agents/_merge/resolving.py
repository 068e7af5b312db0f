"""Returning the rows that a queue has left out to their agents, and queueing the new work."""

from collections import Counter
from typing import Any, Final

import attrs

from .._util.scopes import open_transparent_nursery
from .._values.lifecycle import State
from .._values.resolution import Resolution
from .._values.result import Result
from .._workspace.worktrees.state.set_up_note import read_note, write_message
from .._workspace.worktrees.working.conflicts import count_separators
from .check import Check
from .combining import Combination, Combiner, Entry
from .outcome import LeftOut
from .queue import MergeQueue, Rejection, Say
from .sending_back import CannotSendBackError, SecondTask, Sender

# A row comes back again only if other rows that were sent back at the same time got in first.
_MAX_RETURNS: Final = 3
# git has put a new file into a folder that the other side has renamed, which is usually right.
_MERELY_A_SUGGESTION: Final = "CONFLICT (directory rename suggested)"


class Resolver:
    """Sends one queue's rejected rows back in rounds, until none is left that could go back."""

    def __init__(
        self, queue: MergeQueue, combiner: Combiner, check: Check, sender: Sender, say: Say
    ) -> None:
        self._queue = queue
        self._combiner = combiner
        self._check = check
        self._sender = sender
        self._say = say
        self._returns = Counter[int]()
        self._given_up: set[int] = set()

    async def resolve_all(self) -> None:
        chosen = self._choose()
        while chosen:
            await self._queue.add(await self._send_back(chosen))
            chosen = self._choose()
        for place, (entry, why) in [*self._queue.rejected.items()]:
            if self._returns[place] and place not in self._given_up:
                self._give_up(entry, why, f"It was sent back {self._returns[place]} times.")

    def _choose(self) -> list[Rejection]:
        """Return the rows of the next round. Two rows that conflict in one file take turns."""
        chosen = []
        taken: set[str] = set()
        for place, (entry, why) in sorted(self._queue.rejected.items()):
            may_return = place not in self._given_up and self._returns[place] < _MAX_RETURNS
            if may_return and why.reason != "base_failed" and taken.isdisjoint(why.files):
                taken.update(why.files)
                chosen.append(Rejection(entry, why))
        return chosen

    async def _send_back(self, chosen: list[Rejection]) -> list[Entry]:
        """Return the entries that are ready for the queue again."""
        ready = []
        returned: list[tuple[Rejection, Result[Any]]] = []
        head = self._queue.head

        async def run(task: SecondTask, rejection: Rejection) -> None:
            async with self._sender.spawn(task) as child:
                returned.append((rejection, await child.wait()))

        async with open_transparent_nursery() as nursery:
            for entry, why in chosen:
                self._returns[entry.place] += 1
                combined = await self._combiner.combine(entry, head)
                if combined.conflicts:
                    why = await self._queue.explain_conflict(entry, combined, head)
                elif why.reason == "conflict" and not entry.marked:  # The conflict has gone.
                    ready.append(entry)
                    continue
                try:
                    task = await self._make_task(entry, why, combined)
                except CannotSendBackError as error:
                    self._give_up(entry, why, f"It could not be sent back: {error}")
                    continue
                await self._say(f"sending {entry.label} back to its agent")
                nursery.start_soon(run, task, Rejection(entry, why))
        for (entry, why), result in returned:
            ready += await self._take_back(entry, why, result)
        return sorted(ready, key=lambda entry: entry.place)

    async def _take_back(self, entry: Entry, why: LeftOut, result: Result[Any]) -> list[Entry]:
        tip = None if result.changes is None else result.changes.commit
        new = None
        if result.state is State.COMPLETED and tip is not None:
            head = self._queue.head
            new = await self._combiner.make_entry(entry.place, result, tip, head, entry.tips)
        if new is not None:
            return [new]
        ending = f"{result.stop_reason}: {result.error or 'it dropped its work'}"
        note = f"It was sent back as child {result.id}, in vain ({ending})"
        if result.changes is not None and result.changes.folder is not None:
            note += f"\nThat child's folder, {result.changes.folder}, is yours to remove."
        self._give_up(entry, why, note)
        return []

    def _give_up(self, entry: Entry, why: LeftOut, note: str) -> None:
        self._given_up.add(entry.place)
        self._queue.reject(entry, attrs.evolve(why, detail=f"{why.detail}\n\n{note}"))

    async def _make_task(self, entry: Entry, why: LeftOut, combined: Combination) -> SecondTask:
        assert entry.result.changes is not None
        second = await self._sender.prepare(entry.result, self._write_prompt(entry, why), "merge")
        git = self._combiner.git
        head = self._queue.head
        from_set_up = await read_note(git, entry.tip, entry.result.changes.base)
        message = write_message("Put the work on top of the other rows", head, from_set_up)
        tree = await self._combiner.keep_filtered_files_whole(combined, head)
        commit = await git.commit(tree, [head], message)
        await self._combiner.publish(commit)
        separators = await count_separators(git, head, commit, combined.files)
        resolution = Resolution(
            base=head,
            commit=commit,
            verify=self._check.command,
            subfolder=self._check.setting.subfolder,
            separators=separators,
            unmarked=[
                each.paths
                for each in combined.conflicts
                if each.kind != _MERELY_A_SUGGESTION and separators.keys().isdisjoint(each.paths)
            ],
            moved_aside=combined.moved_aside,
        )
        # The agent and its checks now run the other rows' work too.
        task = attrs.evolve(second.task, resolution=resolution, sandbox=self._check.sandbox)
        return second._replace(task=task)

    def _write_prompt(self, entry: Entry, why: LeftOut) -> str:
        command = self._check.command
        shown = command if isinstance(command, str) else " ".join(command)
        how = ""
        if why.reason == "conflict":
            how = (
                "In a conflict, the side above `=======` is the others' and the side below is "
                "yours. Remove every conflict marker. A file that cannot take markers, such as a "
                "binary or a deleted file, has only one side's change, so edit, replace or delete "
                f"it. Your own version of each file is in the commit {entry.tip}. "
            )
        if entry.result.task.worktree_setup is not None:
            how += "The folder's set-up may have failed; if so, it runs again before the checks. "
        return (
            "Your work is being merged with the work of other agents. You are now in a new "
            "folder, which has their work with yours on top. Your work could not go in, because "
            f"{why.detail}\n\n{how}Make your work fit, and keep what both your task and the "
            "others' changes are meant to do. You need not commit. Your work must pass the same "
            f"checks as before, and this command: {self._check.masker.text(shown)}"
        )
