"""A runner's settings for its agents. This is all that a program on Pi alone imports from `acp`."""

from collections.abc import Mapping

import attrs


@attrs.frozen(kw_only=True)
class AcpOptions:
    """The settings that a runner applies to each of its agents.

    Attributes:
        commands: The command of each harness that the user has named.
    """

    commands: Mapping[str, tuple[str, ...]]
    env: Mapping[str, str | None] = attrs.field(repr=False)
    max_line_bytes: int
    allow_stray_lines: bool
