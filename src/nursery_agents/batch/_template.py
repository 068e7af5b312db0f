"""Filling a row's fields into text, patterns of paths and shell commands."""

import glob
import re
from typing import Final

from ._row import InputError, Row, as_text

# Only braces around such a name are a placeholder. Other braces, as in JSON, code, `${HOME}` and
# `a{2}`, are text.
_NAME: Final = r"[^\W\d](?:[\w .#/()-]*[\w#)])?"
_PLACEHOLDER: Final = re.compile(
    rf"\{{(?P<escaped>\{{{_NAME}\??\}})\}}|(?<!\$)\{{(?P<name>{_NAME})(?P<optional>\??)\}}"
)
_OUTSIDE_GITS_BRACES: Final = re.compile(rf"(?<![\^@])(?:{_PLACEHOLDER.pattern})")
_SHELL_SYNTAX: Final = re.compile(r"""\\.|\$\(|["'()`]""", re.DOTALL)


class Template:
    """A text with placeholders for a row's fields.

    `{name}` stands for a field, `{name?}` for a field that may be empty or missing, and `{{name}}`
    for the text `{name}` itself.

    Attributes:
        mentions: Every field that has a placeholder.
        fields: The fields that a row must have.
    """

    def __init__(self, text: str, *, is_revision: bool = False) -> None:
        """Find the placeholders. In a git revision, braces after `^` or `@` are git's own."""
        self.text = text
        self._placeholder = _OUTSIDE_GITS_BRACES if is_revision else _PLACEHOLDER
        placeholders = [match for match in self._placeholder.finditer(text) if match["name"]]
        required = [match for match in placeholders if not match["optional"]]
        self.mentions = list(dict.fromkeys(match["name"] for match in placeholders))
        self.fields = list(dict.fromkeys(match["name"] for match in required))

    def fill(self, row: Row) -> str:
        """Return the text with the row's values in place of the placeholders."""
        return self._placeholder.sub(
            lambda match: match["escaped"] or _value(row, match), self.text
        )

    def pattern(self, row: Row) -> str:
        """Return a pattern of paths, in which the row's values stand only for themselves."""
        return _PLACEHOLDER.sub(
            lambda match: match["escaped"] or glob.escape(_value(row, match)), self.text
        )

    def command(self, row: Row) -> list[str]:
        """Return a command line that runs the text in a shell.

        The row's values are passed as the shell's arguments, so the shell never reads them as code.
        """
        values: list[str] = []

        def refer_to_argument(match: re.Match[str]) -> str:
            if match["escaped"]:
                return match["escaped"]
            values.append(_value(row, match))
            argument = f"${{{len(values)}}}"
            quote = _open_quote(self.text[: match.start()])
            if quote == '"':
                return argument
            if quote == "'":  # Nothing is expanded in single quotes, so close and reopen them.
                return f"'\"{argument}\"'"
            return f'"{argument}"'

        script = _PLACEHOLDER.sub(refer_to_argument, self.text)
        return ["/bin/sh", "-c", script, "sh", *values]


def _value(row: Row, match: re.Match[str]) -> str:
    """Return the row's text for a placeholder, or raise `InputError`."""
    name = match["name"]
    if match["optional"]:
        return row.text(name)
    text = as_text(row[name])
    if not text.strip():
        usual = f"If it may be, write {{{name}?}}. If the row is no task, delete the row"
        hint = row.explain_stray() or usual
        raise InputError(f"row {row.number}, field {name!r}: it is empty. {hint}")
    return text


def _open_quote(shell: str) -> str:
    """Return the mark that would close the innermost open quote or bracket of `shell`, or ""."""
    opened = [""]
    match = _SHELL_SYNTAX.search(shell)
    while match is not None:
        mark = match[0]
        position = match.end()
        if mark == "'" and opened[-1] != '"':
            closing = shell.find("'", position)
            if closing == -1:
                return "'"
            position = closing + 1
        elif mark == opened[-1]:
            opened.pop()
        elif mark in ('"', "`"):
            opened.append(mark)
        elif mark == "$(" or (mark == "(" and opened[-1] != '"'):
            opened.append(")")
        match = _SHELL_SYNTAX.search(shell, position)
    return opened[-1]
