"""Commands that the supervisor runs for a child. A keeper contains them, as it does an agent."""

import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple, Self

import trio

from .._util.scopes import protected_context
from .._util.services import Services, open_services
from .._util.threads import in_thread
from .._values.reports import Reaped
from .._values.sandbox import Confinement, GuardedFiles
from .._values.task import Task, confinement_of
from .._values.worktree_env import worktree_variables
from ..process.commands import CommandKeeper, Consume
from ..process.environment import WITHHELD_VARIABLES, environment, find_own_program
from ..process.keeper_servers import KeeperServers
from ..process.limits import name_limit
from ..process.sandbox import Bubblewrap, Layout, layout_for, sandbox_environment
from ..process.sandbox.guarded_files import guard_files
from ..process.support import require_posix
from .no_links import open_plain_file, write_file

_ANSWER_VARIABLE: Final = "NURSERY_AGENTS_ANSWER_FILE"
_KEPT_BYTES: Final = 16 * 1024
_MAX_CAPTURED_BYTES: Final = 1024**3  # git lists ten million files in this.
_REDIRECT: Final = 'exec <"$1" 2>"$2" && shift 2 && exec "$@"'
_READ_ONLY: Final = "read-only file system"
_TERMINATE_GRACE: Final = 2.0
_KILL_GRACE: Final = 5.0


class Outcome(NamedTuple):
    """A command's exit code, and the end of its stdout and stderr together."""

    code: int
    output: str

    @property
    def failure(self) -> str | None:
        """The output with the exit code, or None if the command has succeeded."""
        return f"{self.output}\n(exit code {self.code})".lstrip() if self.code else None


class Captured(NamedTuple):
    """A command's exit code, its whole stdout and, if it failed, the end of its stderr."""

    code: int
    stdout: bytes
    stderr: str


class _HiddenByRunner(trio.abc.AsyncResource):
    """All that a supervisor's runner has hidden from its agents, which git must not show either."""

    def __init__(self) -> None:
        self.files = GuardedFiles()

    def add(self, paths: Sequence[str]) -> None:
        self.files = GuardedFiles(hidden=tuple(dict.fromkeys([*self.files.hidden, *paths])))

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()


class Commands:
    """Runs commands, as a block whose exit ends every process that the commands left running.

    The keeper starts on first use.

    Args:
        lock: A descriptor that the keeper holds for as long as any of the processes lives.
        spared: `Supervisor.kill` leaves the commands alone.
        confinement: The limits on the commands, which all share one sandbox.
    """

    def __init__(
        self,
        services: Services,
        lock: int | None = None,
        *,
        spared: bool = False,
        confinement: Confinement | None = None,
    ) -> None:
        self._confinement = confinement
        self._guarded = GuardedFiles()
        self._services = services
        self._lock = lock
        self._spared = spared
        self._keeper: CommandKeeper | None = None
        self._folder: Path | None = None
        self._in_sandboxes: dict[Confinement, Commands] = {}

    def within(self, confinement: Confinement | None) -> "Commands":
        """Return what runs commands in this sandbox, and ends together with this block.

        Commands that are in a sandbox already stay in that sandbox.
        """
        if confinement is None or (self._confinement is not None and self._confinement.sandbox):
            return self
        if confinement not in self._in_sandboxes:
            commands = Commands(
                self._services, self._lock, spared=self._spared, confinement=confinement
            )
            commands.guard(self._services.get(_HiddenByRunner).files)
            self._in_sandboxes[confinement] = commands
        return self._in_sandboxes[confinement]

    @property
    def reaped(self) -> Reaped | None:
        """What the block's exit had to end. None before then, or if no command has run."""
        end = None if self._keeper is None else self._keeper.end
        return None if end is None else Reaped(end.leftovers, end.survivors)

    def guard(self, files: GuardedFiles) -> None:
        """Add to the limits of the commands' sandbox. Call this before the first command."""
        self._guarded = files
        if files.hidden:
            self._services.get(_HiddenByRunner).add(files.hidden)

    async def folder(self) -> Path:
        """Return the commands' TMPDIR, and start the keeper if need be. Raises `OSError`."""
        if self._folder is None:
            require_posix()
            await self._stop_keeper()  # An earlier call may have started a keeper, and then failed.
            keeper_servers = self._services.get(KeeperServers)
            self._keeper = CommandKeeper(
                keeper_servers,
                self._services.nursery,
                terminate_grace=_TERMINATE_GRACE,
                kill_grace=_KILL_GRACE,
                on_lost=lambda _: None,  # The command that needs the keeper fails.
                is_spared=self._spared,
            )
            root = await keeper_servers.swept_root(None)
            folder = await self._keeper.open(root, (), self._lock)
            real_folder, layout = await in_thread(partial(self._lay_out, folder, root))
            if layout is not None:
                await self._services.get(Bubblewrap).confine(self._keeper, layout)
            self._folder = real_folder
        return self._folder

    def _lay_out(self, folder: str, root: str) -> tuple[Path, Layout | None]:
        """Return the real path of the keeper's folder, and the sandbox's layout. This blocks."""
        layout = None
        if self._confinement is not None:
            layout = layout_for(self._confinement, folder, root)
            guard_files(layout, self._guarded)
        return Path(folder).resolve(), layout

    async def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str | None],
        answer: str | None = None,
    ) -> Outcome:
        """Run a command to its end. Cancelling this kills the command. Raises `OSError`.

        `env` is laid over this process's environment. `answer` goes into a file, whose path the
        command gets in a variable.
        """
        tail = bytearray()
        is_cut = False

        async def keep(data: bytes) -> None:
            nonlocal is_cut
            tail.extend(data)
            if len(tail) > _KEPT_BYTES:
                is_cut = True
                del tail[:-_KEPT_BYTES]

        with _explained(argv[0]):
            if answer is not None:
                file = await in_thread(partial(_write_answer, await self.folder(), answer))
                env = {**env, _ANSWER_VARIABLE: file}
            code = await self._run((), argv, cwd, env, keep, is_ours=False)
        output = tail.decode(errors="replace").rstrip()
        if code and self._confinement is not None and _READ_ONLY in output.lower():
            output += f"\n{_explain_read_only(self._confinement)}"
        return Outcome(code, f"[…]{output}" if is_cut else output)

    async def capture(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str | None],
        stdin: bytes | Path,
        consume: Consume | None = None,
    ) -> Captured:
        """Like `run`, for a command of our own whose stdout is data. Calls must not overlap.

        With `consume`, stdout goes to that function as it comes, and is not kept.
        """
        stdout = bytearray()

        async def keep(data: bytes) -> None:
            stdout.extend(data)
            if len(stdout) > _MAX_CAPTURED_BYTES:
                raise OSError(f"it printed over {_MAX_CAPTURED_BYTES:,} bytes")

        with _explained(argv[0]):
            folder = await self.folder()
            errors = folder / "nursery-agents-stderr"
            source = Path(os.devnull)
            if isinstance(stdin, Path):
                source = stdin
            elif stdin:
                source = folder / "nursery-agents-stdin"
                await in_thread(partial(write_file, source, stdin))
            redirection = ("/bin/sh", "-c", _REDIRECT, "sh", str(source), str(errors))
            code = await self._run(redirection, argv, cwd, env, consume or keep, is_ours=True)
            stderr = await in_thread(partial(_read_end, errors)) if code else ""
        return Captured(code, bytes(stdout), stderr)

    async def _run(
        self,
        wrapper: Sequence[str],
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str | None],
        consume: Consume,
        *,
        is_ours: bool,
    ) -> int:
        folder = str(await self.folder())
        assert self._keeper is not None
        inherited = environment({"TMPDIR": folder}, env, WITHHELD_VARIABLES)

        def prepare() -> tuple[str, dict[str, str]]:
            whole = self._environment(inherited, env, folder)
            return _find_program(argv[0], whole.get("PATH"), is_ours=is_ours), whole

        program, whole_env = await in_thread(prepare)
        return await self._keeper.run([*wrapper, program, *argv[1:]], str(cwd), whole_env, consume)

    def _environment(
        self, inherited: Mapping[str, str], given: Mapping[str, str | None], folder: str
    ) -> dict[str, str]:
        """Return a command's environment as its worktree and sandbox change it. This blocks."""
        of_worktree = worktree_variables(given, inherited)
        whole = {**inherited, **of_worktree}
        sandbox = None if self._confinement is None else self._confinement.sandbox
        if sandbox is None:
            return whole
        return sandbox_environment(sandbox, whole, {*given, *of_worktree}, folder)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        for commands in self._in_sandboxes.values():
            await commands.aclose()
        await self._stop_keeper()

    async def _stop_keeper(self) -> None:
        if self._keeper is not None:
            with trio.CancelScope(shield=True):
                await self._keeper.stop()


def _find_program(name: str, path: str | None, *, is_ours: bool) -> str:
    """Return the file to run for a command's first word. This blocks."""
    if "/" in name:
        return name
    if is_ours and path:
        program = find_own_program(name, path.split(os.pathsep))
    else:
        program = shutil.which(name, path=path)
    if program is None:
        raise FileNotFoundError("it is not on PATH")
    return program


@contextmanager
def _explained(program: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise OSError(name_limit(f"could not run {program}: {error}")) from None


def _explain_read_only(confinement: Confinement) -> str:
    if confinement.sandbox is None:
        return (
            "A task with a worktree cannot write to the user's checkout, unless the task has "
            "sandbox=False or --no-sandbox."
        )
    return "A sandboxed task can write only to its folder, $TMPDIR and its sandbox's `write`."


def _write_answer(folder: Path, answer: str) -> str:
    """Write the answer to a file with a new name, at which no earlier check can have put a link."""
    fd, path = tempfile.mkstemp(prefix="nursery-agents-answer-", dir=folder)
    with open(fd, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(answer)
    return path


def _read_end(file: Path) -> str:
    with open_plain_file(file) as stream:
        stream.seek(max(os.fstat(stream.fileno()).st_size - _KEPT_BYTES, 0))
        return stream.read().decode(errors="replace").strip()


@protected_context
async def open_git_commands() -> AsyncIterator[Commands]:
    """Open what runs git for a command that has no supervisor."""
    async with open_services() as services, Commands(services) as commands:
        yield commands


class AttemptCommands(NamedTuple):
    """What runs the commands of one attempt.

    Attributes:
        for_task: Runs the task's set-up and check, which are confined as the agent is.
        for_git: Runs our own git commands, whose files the task's commands must not reach.
    """

    for_task: Commands
    for_git: Commands


@protected_context
async def open_commands(
    services: Services, task: Task[object], lock: int | None, report: Callable[[Reaped], None]
) -> AsyncIterator[AttemptCommands]:
    """Open an attempt's commands, and at the end report the processes that were left running."""
    confinement = confinement_of(task)
    for_git = Commands(services, lock)
    for_task = for_git if confinement is None else Commands(services, lock, confinement=confinement)
    try:
        yield AttemptCommands(for_task, for_git)
    finally:
        for commands in dict.fromkeys([for_task, for_git]):
            await commands.aclose()
            if commands.reaped is not None:
                report(commands.reaped)
