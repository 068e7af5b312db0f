"""`override`, which gives each supervisor of this process a script and private stores."""

import os
import shutil
import tempfile
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Final, NoReturn, Self

import trio

from .._supervisor.runner_choice import OVERRIDE_VARIABLE, Choice, set_override
from .._util.errors import SupervisorClosedError
from .._util.public import public_in
from .._util.scopes import protected_context
from .._util.threads import in_thread
from .._values.identity import digest
from .._values.task import Task
from ..process.keepers.folders import Folder, sweep
from ..process.support import require_posix
from ..runners import ChildRunner
from ..store import Store
from ..store._files import locate
from ..store._redirection import set_redirection
from ._agent import History
from ._runner import ScriptedRunner
from ._script import KEPT_REQUESTS, Request, Script, Steps, play

_HAS_ENDED: Final = "this supervisor belongs to a block of testing.override() that has ended"


@public_in("nursery_agents.testing")
class Override:
    """The block of one `override`, which can be entered once."""

    # This is no `contextmanager`, since that is also a decorator. On an async test, the decorator's
    # block would end before the test began.

    def __init__(self, script: Script) -> None:
        self._script = script
        self._requests: deque[Request] = deque(maxlen=KEPT_REQUESTS)
        self._block: _Block | None = None

    @property
    def requests(self) -> Sequence[Request]:
        """The latest 1,000 requests to the script, oldest first. They outlast the block."""
        return list(self._requests)

    def __enter__(self) -> Self:
        if self._block is not None:
            raise RuntimeError("this override has been entered before. Call override() again")
        self._block = _Block(self._reply)
        _BLOCKS.begin(self._block)
        return self

    def __exit__(self, *_: object) -> None:
        assert self._block is not None
        _BLOCKS.end(self._block)

    def _reply(self, request: Request) -> Steps:
        self._requests.append(request)
        return play(self._script, request)


@public_in("nursery_agents.testing")
def override(script: Script) -> Override:
    """Return a `with` block in which every supervisor of this process plays `script`.

    A supervisor that opens in the block, in any thread, gets a `ScriptedRunner` in place of its own
    runner. Each store's path stands for a private store, which starts empty and is removed after
    the block. What cannot be played is refused: a detached child, and any work for a supervisor
    that was opened before the block, has outlived it, or is in a process that the block started.
    """
    require_posix()
    if not (callable(script) or isinstance(script, Mapping)):
        raise TypeError(f"a script is a mapping or a function, not a {type(script).__name__}")
    return Override(script)


class _Block:
    """The script, sessions and stores of one override. `_Blocks` calls the methods under its lock.

    Attributes:
        folder: Has the private stores, until the block and all its supervisors have ended.
        marker: A folder that exists until the block ends, for other processes to see.
    """

    def __init__(self, script: Script) -> None:
        self.script = script
        self.sessions: dict[Path, History] = {}
        root = tempfile.gettempdir()
        sweep(root)
        self.folder = Folder.make(root)
        self.marker = Path(self.folder.tmp, "open")
        self.marker.mkdir()
        self._users: Counter[Path] = Counter([self.marker])

    def private_path(self, path: Path) -> Path:
        if path.is_relative_to(self.folder.tmp):
            return path
        return Path(self.folder.tmp, f"{digest(str(locate(path)), 12)}.db")

    def is_using(self, path: Path) -> bool:
        return self._users[self.private_path(path)] > 0

    def add_user(self, path: Path) -> None:
        self._users[path] += 1

    def remove_user(self, path: Path) -> None:
        self._users[path] -= 1
        if not self._users.total():
            self.folder.remove()

    def end(self) -> None:
        shutil.rmtree(self.marker, ignore_errors=True)
        self.remove_user(self.marker)


class _Blocks:
    """The open blocks of all threads. The block that began last is in force."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._open: tuple[_Block, ...] = ()
        self._inherited_variable: str | None = None

    def begin(self, block: _Block) -> None:
        with self._lock:
            if not self._open:
                self._inherited_variable = os.environ.get(OVERRIDE_VARIABLE)
            self._open += (block,)
            self._put_in_force()

    def end(self, block: _Block) -> None:
        with self._lock:
            self._open = tuple(each for each in self._open if each is not block)
            self._put_in_force()
            block.end()

    def is_open(self, block: _Block) -> bool:
        return block in self._open

    def reply(self, own: _Block, request: Request) -> Steps:
        """Play the script in force for a supervisor of the block `own`, or its own after `own`."""
        blocks = self._open
        return play((blocks[-1] if own in blocks else own).script, request)

    @protected_context
    async def use_store(self, own: _Block, store: Store) -> AsyncIterator[Store]:
        """Keep the private store for `store` while a supervisor of the block `own` has it open."""
        with self._lock:
            if own not in self._open:
                raise SupervisorClosedError(_HAS_ENDED)
            block = self._block_for(store._named)
            path = block.private_path(store._named)
            block.add_user(path)
        try:
            yield Store(path)._fixed()
        finally:
            with trio.CancelScope(shield=True):
                await in_thread(partial(self._stop_using, block, path))

    def _stop_using(self, block: _Block, path: Path) -> None:
        with self._lock:
            block.remove_user(path)

    def _private_path(self, path: Path) -> Path:
        with self._lock:
            return self._block_for(path).private_path(path) if self._open else path

    def _block_for(self, path: Path) -> _Block:
        """Return the block in force, unless a supervisor of an outer block has that store open."""
        return next((each for each in self._open if each.is_using(path)), self._open[-1])

    def _put_in_force(self) -> None:
        blocks = self._open
        set_override(partial(_ScriptedChoice, blocks[-1]) if blocks else None)
        set_redirection(self._private_path if blocks else None)
        value = str(blocks[0].marker) if blocks else self._inherited_variable
        if value is None:
            os.environ.pop(OVERRIDE_VARIABLE, None)
        else:
            os.environ[OVERRIDE_VARIABLE] = value


_BLOCKS: Final = _Blocks()


class _ScriptedChoice(Choice):
    """What a supervisor that opens in a block gets in place of its own runner and store."""

    def __init__(self, block: _Block, replaced: ChildRunner) -> None:
        super().__init__(_StandIn(block, replaced))
        self._block = block

    def use_store(
        self, path: str | os.PathLike[str] | None
    ) -> AbstractAsyncContextManager[Store | None]:
        return nullcontext() if path is None else _BLOCKS.use_store(self._block, Store(path))

    def explain_refusal(self) -> str | None:
        return None if _BLOCKS.is_open(self._block) else _HAS_ENDED


class _StandIn(ScriptedRunner):
    """Plays a block's script with the variables and the agent files of the runner it replaces."""

    def __init__(self, block: _Block, replaced: ChildRunner) -> None:
        super().__init__(partial(_BLOCKS.reply, block))
        self._sessions = block.sessions
        self._replaced = replaced

    def describe_defaults(self, task: Task[object]) -> Mapping[str, Any]:
        # The `batch` command asks its own runner what a resume will do, so the two must agree.
        return self._replaced.describe_defaults(task)

    def base_environment(self) -> Mapping[str, str | None]:
        return self._replaced.base_environment()

    def for_detached_child(self) -> NoReturn:
        raise ValueError(
            "a detached child runs in another process, where the script of testing.override() "
            "cannot follow it. Test it with open_scripted_model"
        )

    async def _arguments_for(self, task: Task[object]) -> Sequence[str]:
        if task.agent is None and not task.delegate:
            return ()
        defaults = await in_thread(partial(self.describe_defaults, task))
        return defaults.get("arguments") or ()
