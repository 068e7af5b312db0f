"""Finding the one line of an error that says what went wrong."""

import re
from typing import Final

from .._util.text import one_line
from .._values.lifecycle import StopReason

_LINE_CHARS: Final = 200
_TAIL_CHARS: Final = 4000
_COLOUR_CODE: Final = re.compile(r"\x1b\[[\d;]*m")
_CHECK_NUMBER: Final = re.compile(r"\Acheck \d+ of \d+ failed: ")
_EXIT_CODE: Final = re.compile(r"\n\(exit code -?\d+\)\Z")
# These are the rules, tallies and last words that a tool prints whatever the failure was.
_BOILERPLATE: Final = re.compile(
    r"^[-=_!*]{3}|^\W*$|^\(exit code "
    r"|\b\d+ (?:tests? )?(?:failed|failing|passed|errors?|problems?|warnings?)\b"
    r"|^FAILED \(|^Ran \d+ tests?|^FAIL(?:\s|$)|^exit status "
    r"|^g?make(?:\[\d+\])?: (?:\*\*\* \[|Leaving)|^npm (?:error|ERR!) (?!Missing)"
    r"|^error: (?:test failed|could not compile)"
)
_TROUBLE: Final = re.compile(r"error|fail|assert|exception|panic|expected|not found", re.IGNORECASE)
# pytest explains a failure in lines that begin with E, and cuts the message in its summary.
_PYTEST_EXPLANATION: Final = re.compile(r"(?:^E {3}.*\n)+", re.MULTILINE)


def find_error_line(error: str, reason: StopReason | None) -> str:
    """Return the start of an error or, if the error is a command's output, a line near its end.

    A command's output begins with a banner, which is the same for all failures.
    """
    if reason is not StopReason.VERIFY_FAILED and not _EXIT_CODE.search(error[-_LINE_CHARS:]):
        return one_line(error, _LINE_CHARS)
    tail = _COLOUR_CODE.sub("", _CHECK_NUMBER.sub("", error)[-_TAIL_CHARS:])
    explanations = _PYTEST_EXPLANATION.findall(tail)
    if explanations:
        return one_line(explanations[-1].partition("\n")[0].removeprefix("E"), _LINE_CHARS)
    lines = [line.strip() for line in tail.splitlines()]
    telling = [line for line in lines if not _BOILERPLATE.search(line)]
    candidates = [*filter(_TROUBLE.search, telling)] or telling or [tail[-_LINE_CHARS:]]
    return one_line(candidates[-1], _LINE_CHARS)
