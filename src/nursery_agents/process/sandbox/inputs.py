"""The files that the supervisor reads for a sandboxed agent, such as images. This may block."""

import os
from collections.abc import Iterable
from pathlib import Path

from ..._values.sandbox import Confinement
from .git_files import is_in_reach
from .layout import Access, Layout, SandboxError


def refuse_links_out_of_sight(
    layout: Layout, confinement: Confinement, files: Iterable[Path]
) -> None:
    """Raise `SandboxError` if an agent may have linked a file to what the sandbox hides."""
    for file in files:
        if layout.access(file) in (Access.READ, Access.WRITE):
            continue
        links = filter(os.path.islink, (file, *file.parents))
        in_reach = (link for link in links if is_in_reach(confinement, link.parent.resolve()))
        link = layout.link_in_reach(file) or next(in_reach, None)
        if link is not None:
            raise SandboxError(f"the link {link} leads {file} out of its sandbox's sight")
