"""Starting any program under a keeper, and ending it and all of its descendants by the ladder."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import trio

from .._values.reports import Spawned
from ..process.duplex import Duplex
from ..process.keeper_client import KeeperClient
from ..process.keeper_servers import KeeperServers
from ..process.pipes import Pipes
from ._graces import Graces

_StreamsT = TypeVar("_StreamsT", Pipes, Duplex)


class TempFolders(NamedTuple):
    """The temporary folders of a contained process.

    Attributes:
        own: An empty folder, which the keeper removes once all of the processes have ended.
        root: The folder that all children's temporary folders are below, for what they share.
    """

    own: str
    root: str


class ContainedProcess(Generic[_StreamsT]):
    """A process that runs under a keeper, so that nothing that the process starts outlives it.

    Call `open` and then `spawn`. If both succeed, run `serve` in a task. Whatever has happened,
    call `end` or `kill` before `nursery` closes.

    Args:
        streams: The process's stdin, stdout and stderr, which this object will close.
        nursery: Where the task that listens to the keeper runs.
        on_keeper_lost: Called if the keeper dies early, with a phrase such as "was killed".
        is_spared: Leave the process running when the supervisor kills its children.

    Attributes:
        keeper: Has the exit code and, after `end` or `kill`, says what the keeper had to end.
        has_spawned: Whether `spawn` has succeeded.
        served: Set once the process has exited and `serve` has passed on all of its output.
    """

    def __init__(
        self,
        streams: _StreamsT,
        keeper_servers: KeeperServers,
        nursery: trio.Nursery,
        graces: Graces,
        *,
        on_keeper_lost: Callable[[str], None],
        is_spared: bool = False,
    ) -> None:
        self.streams: _StreamsT = streams
        self.keeper = KeeperClient(
            keeper_servers,
            nursery,
            terminate_grace=graces.terminate,
            kill_grace=graces.kill,
            on_lost=on_keeper_lost,
            is_spared=is_spared,
        )
        self.has_spawned = False
        self.served = trio.Event()
        self._keeper_servers = keeper_servers
        self._graces = graces

    async def open(self, temp_dir: str | None = None, lock: int | None = None) -> TempFolders:
        """Start the keeper, and return the folders that it has made. Raises `OSError`.

        This is a step of its own because a command often names files in those folders.

        Args:
            temp_dir: Where to make the folders. Default: the system's temporary directory.
            lock: A descriptor of which the keeper holds a copy until all processes have ended.
        """
        root = await self._keeper_servers.swept_root(temp_dir)
        own = await self.keeper.open(root, self.streams.far_ends, lock)
        self.streams.close_far_ends()
        return TempFolders(own, root)

    async def spawn(self, argv: Sequence[str], cwd: str, env: Mapping[str, str]) -> Spawned:
        """Start the process, with exactly this environment. Raises `OSError`."""
        pid, start = await self.keeper.spawn(argv, cwd, env)
        self.has_spawned = True
        return Spawned(pid, start)

    async def serve(self, on_output: Callable[[bytes], None]) -> None:
        """Write the process's input and pass on its output, until the process has exited.

        This goes on through a cancellation. A process whose output nobody reads would block, and
        could then neither take a request to stop nor exit.
        """
        try:
            with trio.CancelScope(shield=True):
                await self.streams.serve(on_output, self.keeper.wait_for_exit)
        finally:
            self.streams.close()
            self.served.set()

    async def let_exit(self, seconds: float) -> bool:
        """Close stdin, and return whether the process then exits within `seconds`."""
        with trio.move_on_after(seconds) as scope:
            await self.keeper.survey()  # The exit may orphan descendants.
            self._close_stdin()
            await self.keeper.wait_for_exit()
        return not scope.cancelled_caught

    async def ask_to_exit(self, abort: Callable[[], Awaitable[None]]) -> None:
        """Take the ladder's steps before SIGTERM, which leave the process's folder in place."""
        with trio.CancelScope(shield=True):
            with trio.move_on_after(self._graces.abort):
                await self.keeper.survey()  # The next two steps may orphan descendants.
                await abort()
            self._close_stdin()
            with trio.move_on_after(self._graces.exit):
                await self.keeper.wait_for_exit()

    async def end(self, abort: Callable[[], Awaitable[None]] | None = None) -> None:
        """End the process and its descendants by the ladder: abort, close stdin, SIGTERM, SIGKILL.

        This is shielded from cancellation, and the graces bound its time.

        Args:
            abort: Asks the program to stop its work, and waits until the work has stopped. With
                None, the ladder starts at SIGTERM.
        """
        with trio.CancelScope(shield=True):
            if abort is not None:
                await self.ask_to_exit(abort)
            with trio.move_on_after(self._graces.terminate):
                await self.keeper.terminate()
            await self.kill()

    async def kill(self) -> None:
        """Go straight to the ladder's last step, SIGKILL. This is shielded and bounded too."""
        with trio.CancelScope(shield=True):
            await self.keeper.close()  # The keeper counts `graces.kill`.
        if not self.has_spawned:  # Otherwise `serve` closes the streams, after the last output.
            self.streams.close()

    def _close_stdin(self) -> None:
        if isinstance(self.streams, Duplex):
            self.streams.hang_up()
        else:
            self.streams.close_stdin()
