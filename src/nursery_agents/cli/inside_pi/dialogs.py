"""Subagents' dialogs, put to Pi's user one at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio

from ... import Dialog
from ..terminal import printable
from .link import Link


class User:
    """A dialog takes the keyboard. So unless Pi waits for subagents, it waits to be asked for."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._one_at_a_time = trio.StrictFIFOLock()
        self._number = 0
        self._answered = trio.Event()
        self._value: Any = None
        self._waits = 0
        self._attention = trio.lowlevel.ParkingLot()

    def attend(self) -> None:
        self._attention.unpark_all()

    @contextmanager
    def attending(self) -> Iterator[None]:
        self._waits += 1
        self.attend()
        try:
            yield
        finally:
            self._waits -= 1

    async def ask(self, dialog: Dialog) -> bool | str | None:
        options = {printable(option): option for option in dialog.options}
        async with self._one_at_a_time:
            who = f"Subagent {dialog.child_id[:6]}"
            if not self._waits:
                self._link.post("notice", text=f"{who} has a question. Type /subagents to see it.")
                await self._attention.park()
            self._number, self._answered = self._number + 1, trio.Event()
            is_written = self._link.post(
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
                    self._link.post("dismiss")
            return options.get(self._value) if dialog.kind == "select" else self._value

    def take_answer(self, number: int, value: object) -> None:
        if number == self._number:
            self._value = value
            self._answered.set()
