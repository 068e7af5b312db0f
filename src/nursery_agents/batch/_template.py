"""Text and shell commands with a row's fields in them."""

import glob
import re
from typing import Final

from ._row import InputError, Row, as_text

# Other braces, as in JSON, code, `${HOME}` and `a{2}`, are text.
_NAME: Final = r"[^\W\d](?:[\w .#/()-]*[\w#)])?"
_PLACEHOLDER: Final = re.compile(rf"\{{(\{{{_NAME}\??\}})\}}|(?<!\$)\{{({_NAME})(\??)\}}")
_OUTSIDE_GITS_BRACES: Final = re.compile(rf"(?<![\^@])(?:{_PLACEHOLDER.pattern})")
_SHELL_SYNTAX: Final = re.compile(r"""\\.|\$\(|["'()`]""", re.DOTALL)


class Template:
    """`{name}` is a field, `{name?}` one that may be empty, and `{{name}}` is `{name}` itself.

    Attributes:
        fields: Those that a row must have.
    """

    def __init__(self, text: str, *, is_revision: bool = False) -> None:
        """In a revision, braces after `^` or `@` are git's."""
        self.text = text
        self._placeholder = _OUTSIDE_GITS_BRACES if is_revision else _PLACEHOLDER
        placeholders = [match for match in self._placeholder.finditer(text) if match[2]]
        self.mentions = list(dict.fromkeys(match[2] for match in placeholders))
        self.fields = list(dict.fromkeys(match[2] for match in placeholders if not match[3]))

    def fill(self, row: Row) -> str:
        return self._placeholder.sub(lambda match: match[1] or _value(row, match), self.text)

    def pattern(self, row: Row) -> str:
        """A pattern of paths, in which the values stand only for themselves."""
        return _PLACEHOLDER.sub(lambda m: m[1] or glob.escape(_value(row, m)), self.text)

    def command(self, row: Row) -> list[str]:
        """The values are the shell's arguments, which it never reads as code."""
        values: list[str] = []

        def refer(match: re.Match[str]) -> str:
            if match[1]:
                return match[1]
            values.append(_value(row, match))
            word = f"${{{len(values)}}}"
            quote = _open_quote(self.text[: match.start()])
            return {'"': word, "'": f"'\"{word}\"'"}.get(quote, f'"{word}"')

        return ["/bin/sh", "-c", _PLACEHOLDER.sub(refer, self.text), "sh", *values]


def _value(row: Row, match: re.Match[str]) -> str:
    name, is_optional = match[2], bool(match[3])
    if is_optional and name not in row:
        return ""
    if not (text := as_text(row[name])).strip() and not is_optional:
        raise InputError(
            f"row {row.number}, field {name!r}: it is empty. If it may be, write {{{name}?}}"
        )
    return text


def _open_quote(shell: str) -> str:
    """The innermost quote or bracket that is open at the end of `shell`."""
    opened, place = [""], 0
    while match := _SHELL_SYNTAX.search(shell, place):
        mark, place = match[0], match.end()
        if mark == "'" and opened[-1] != '"':
            if not (place := shell.find("'", place) + 1):
                return "'"
        elif mark == opened[-1]:
            opened.pop()
        elif mark in ('"', "`"):
            opened.append(mark)
        elif mark == "$(" or (mark == "(" and opened[-1] != '"'):
            opened.append(")")
    return opened[-1]
