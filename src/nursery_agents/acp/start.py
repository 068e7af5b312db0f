"""What a profile may change about an agent's process before the process starts."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from ..process.sandbox.layout import Layout


class Start:
    """An agent's process that is about to start.

    Attributes:
        scratch: The child's private temporary folder, which is removed with its processes.
        env: The environment, before a whole sandbox has left anything out.
        given: The names of the variables that a whole sandbox keeps, besides its usual ones.
        layout: The sandbox, if any. `layout.is_whole` is False for the guard of a checkout.
    """

    def __init__(
        self, env: Mapping[str, str], given: Iterable[str], scratch: Path, layout: Layout | None
    ) -> None:
        self.env = {**env}
        self.given = {*given}
        self.scratch = scratch
        self.layout = layout

    def set_variables(self, variables: Mapping[str, str | None]) -> None:
        """Set variables, also in a whole sandbox. None removes a variable."""
        for name, value in variables.items():
            if value is None:
                self.env.pop(name, None)
            else:
                self.env[name] = value
        self.forward(variables)

    def forward(self, names: Iterable[str]) -> None:
        """Have a whole sandbox keep these variables."""
        self.given.update(names)
