"""Making text fit to show or to pass on."""

import traceback


def one_line(text: str, limit: int) -> str:
    """Return the text as one line of at most `limit` characters, with single spaces."""
    line = " ".join(text[: 25 * limit].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def escape_surrogates(text: str) -> str:
    """Spell out each lone surrogate, which UTF-8 and so SQLite and OpenTelemetry cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def explain_error(error: BaseException) -> str:
    """Return an exception's type and message, or those of each exception in a group."""
    if isinstance(error, BaseExceptionGroup):
        return "\n".join(map(explain_error, error.exceptions))
    return "".join(traceback.format_exception_only(error)).strip()
