"""Text made short."""


def one_line(text: str, limit: int) -> str:
    """At most `limit` characters, with single spaces between the words."""
    line = " ".join(text[: 25 * limit].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"
