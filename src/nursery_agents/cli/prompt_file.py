"""Reading the file of `--prompt-file`."""

from pathlib import Path

from .._util.framing import DEFAULT_MAX_LINE_BYTES
from .exits import UsageError


def read_prompt_file(path: Path) -> str:
    """Return the prompt in a file, which is the same whichever editor has saved the file.

    A BOM, the kind of line ends, and blank space before the first line and after the last do not
    count. Raises `UsageError`.
    """
    flag = f"--prompt-file {path}"
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(DEFAULT_MAX_LINE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{flag}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{flag} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{flag} has NUL bytes, so it is not text in UTF-8; save it as that")
    if len(text) > DEFAULT_MAX_LINE_BYTES:
        raise UsageError(f"{flag} has over {DEFAULT_MAX_LINE_BYTES:,} characters")
    if not text.strip():
        raise UsageError(f"{flag} is empty")
    first_word = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first_word) + 1 :].rstrip()
