"""Shortening text for display."""


def one_line(text: str, limit: int) -> str:
    """Return the text as one line of at most `limit` characters, with single spaces."""
    line = " ".join(text[: 25 * limit].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
