"""Getting a batch's rows from a file, from stdin or from `--glob`."""

from pathlib import Path
from typing import Final

import attrs
import trio
from cyclopts import Parameter

from ...batch._glob import Exclusions, glob_rows
from ...batch._recipe import Recipe
from ...batch._row import InputError, Row
from ...batch._rows import Format, read_rows
from ..exits import UsageError
from ..flag_values import Repeated
from ..terminal import Terminal
from .homes import find_homes

_STDIN: Final = Path("-")


@Parameter(name="*", group="Input")
@attrs.frozen(kw_only=True)
class InputFlags:
    """The flags that say which rows a batch has.

    Args:
        glob: Make a row with a {path} of each file that matches. May be repeated.
        exclude: Leave out of --glob a name at any depth, or a path such as 'src/gen/*'. A folder
            covers all that is in it. May be repeated.
        input_format: Default: by the file's name or its first lines.
        first: Run only this many rows, as a pilot that --resume extends.
    """

    glob: Repeated = None
    exclude: Repeated = None
    input_format: Format | None = None
    first: int | None = None

    def check(self) -> None:
        """Raise `UsageError` for flags that cannot be used as they are given."""
        if self.first is not None and self.first < 1:
            raise UsageError("--first must be at least 1")
        if self.exclude and not self.glob:
            raise UsageError("--exclude goes with --glob")
        if not all(pattern.strip() for pattern in self.exclude or ()):
            raise UsageError("--exclude is empty")

    def name(self, file: Path | None) -> str:
        """Return the name by which messages call the input."""
        if self.glob:
            return "--glob"
        return "stdin" if file is None or file == _STDIN else str(file)

    def address(self, file: Path | None) -> str:
        """Return the text by which a resume knows the input, whichever rows are left out."""
        return str(file.absolute()) if file else " ".join(self.glob or ["stdin"])

    def read(
        self, terminal: Terminal, recipe: Recipe, file: Path | None, output: Path | None
    ) -> list[Row]:
        """Return all rows of the input. Raises `UsageError` or `InputError`."""
        fields = recipe.fields or recipe.mentions
        if not fields:
            raise UsageError("the prompt must use a field of the row, as in 'Review {path}'")
        if self.glob:
            if file is not None:
                raise UsageError("give a file or --glob, not both. Put the pattern in quotes")
            return self._read_glob(terminal, recipe, output)
        source = terminal.stdin if file is None or file == _STDIN else file
        if source is None or (file is None and terminal.stdin_is_tty):
            raise UsageError("give a file of tasks, tasks on stdin, or --glob")
        rows = read_rows(source, fields, format=self.input_format)
        if not rows:
            raise InputError("it has no tasks")
        return rows

    def _read_glob(self, terminal: Terminal, recipe: Recipe, output: Path | None) -> list[Row]:
        if "prompt" not in recipe.templates:
            raise UsageError("--glob needs a --prompt, such as 'Review {path}'")
        cwd = recipe.templates.get("cwd")
        rows_choose_folder = cwd is not None and bool(cwd.mentions)
        folder = Path(cwd.text if cwd and not rows_choose_folder else "").expanduser().absolute()
        exclusions = Exclusions(self.exclude or (), folder, output)
        rows = glob_rows(self.glob or (), folder, exclusions)
        for pattern in exclusions.unused:
            where = f". A pattern with a slash starts from {folder}" if "/" in pattern else ""
            terminal.say(f"note: --exclude {pattern!r} matches no file of --glob{where}")
        if recipe.worktree is None or rows_choose_folder:
            return rows
        return trio.run(find_homes, rows, folder, recipe.worktree)
