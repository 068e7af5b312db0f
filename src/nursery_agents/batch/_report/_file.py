"""Saving a report, over nothing but an earlier one. All of this may block."""

import errno
import os
import tempfile
from pathlib import Path
from typing import Final

# Every report begins with this. A release that changed it could not replace the older ones.
SIGNATURE: Final = "<!doctype html>\n<!-- nursery-agents report -->\n"


def require_replaceable(path: Path) -> None:
    if os.path.lexists(path) and not _is_report(path):
        reason = "it exists and is not a report, so it is left as it is"
        raise FileExistsError(errno.EEXIST, reason, str(path))


def save(html: str, path: Path) -> None:
    file = Path(os.path.realpath(path))  # A link to a report stays a link.
    fd, draft = tempfile.mkstemp(prefix=".report-", dir=file.parent)  # With mode 600.
    try:
        with open(fd, "wb") as stream:
            stream.write(html.encode())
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
