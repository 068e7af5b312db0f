"""Saving a report without overwriting any file but an earlier report. All of it may block."""

import errno
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Final

# Every report begins with this text. A release that changed it could not replace older reports.
SIGNATURE: Final = "<!doctype html>\n<!-- nursery-agents report -->\n"


def require_replaceable(path: Path) -> None:
    """Raise `FileExistsError` if `path` exists and is not a report."""
    if os.path.lexists(path) and not _is_report(path):
        reason = "it exists and is not a report, so it is left as it is"
        raise FileExistsError(errno.EEXIST, reason, str(path))


def save(pieces: Iterable[str], path: Path) -> None:
    """Write the page to a temporary file with mode 600, and then move that file to `path`."""
    file = Path(os.path.realpath(path))  # A link to a report stays a link.
    fd, draft = tempfile.mkstemp(prefix=".report-", dir=file.parent)
    try:
        with open(fd, "wb") as stream:
            stream.writelines(piece.encode() for piece in pieces)
        require_replaceable(path)
        os.replace(draft, file)
    except BaseException:
        os.unlink(draft)
        raise


def _is_report(path: Path) -> bool:
    if not path.is_file():  # To open a FIFO would block.
        return False
    with path.open("rb") as stream:
        return stream.read(len(SIGNATURE)) == SIGNATURE.encode()
