"""Showing the subagents' dialogs to Pi's user."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio

from ... import Dialog
from ..text import printable
from .connection import Connection


class UserDialogs:
    """The queue of dialogs, which the user is shown one at a time.

    A dialog takes the keyboard. So a dialog is shown at once only while Pi is waiting for
    subagents. At any other time the dialog is held until the user types /subagents.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._one_at_a_time = trio.StrictFIFOLock()
        self._number = 0
        self._answered = trio.Event()
        self._value: Any = None
        self._waiting_calls = 0
        self._held = trio.lowlevel.ParkingLot()

    def show_held(self) -> None:
        """Show the dialog that is being held, if there is any."""
        self._held.unpark_all()

    @contextmanager
    def shown_at_once(self) -> Iterator[None]:
        """Open a block in which no dialog is held, because Pi is waiting for subagents."""
        self._waiting_calls += 1
        self.show_held()
        try:
            yield
        finally:
            self._waiting_calls -= 1

    async def ask(self, dialog: Dialog) -> bool | str | None:
        """Show `dialog` when its turn comes, and return the user's answer."""
        options = {printable(option): option for option in dialog.options}
        async with self._one_at_a_time:
            who = f"Subagent {dialog.child_id[:6]}"
            if not self._waiting_calls:
                self._connection.post(
                    "notice", text=f"{who} has a question. Type /subagents to see it."
                )
                await self._held.park()
            self._number += 1
            self._answered = trio.Event()
            is_written = self._connection.post(
                "dialog",
                id=self._number,
                method=dialog.kind,
                title=printable(f"{who}: {dialog.title}"),
                content=[*options] if dialog.kind == "select" else printable(dialog.text),
            )
            try:
                await is_written.wait()
                await self._answered.wait()
            finally:
                if not self._answered.is_set():
                    self._connection.post("dismiss")
            return options.get(self._value) if dialog.kind == "select" else self._value

    def take_answer(self, number: int, value: object) -> None:
        """Take the user's answer, unless a later dialog has replaced the dialog with `number`."""
        if number == self._number:
            self._value = value
            self._answered.set()
