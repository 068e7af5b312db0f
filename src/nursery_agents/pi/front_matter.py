"""Markdown with YAML front matter, with the line of every value."""

import re
from typing import Final

import attrs
import yaml

_FENCED: Final = re.compile(r"(\s*)---[ \t]*\n(.*?)^---+[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_MAX_BRACKETS: Final = 500  # PyYAML takes quadratic time over those that are open.
_NULLS: Final = ("", "~", "null")


class BadLineError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


@attrs.frozen
class Field:
    """Scalars stay text, since YAML would make `thinking: off` false and `name: 007` seven."""

    key: str
    line: int
    _node: yaml.Node

    def error(self, reason: str) -> BadLineError:
        return BadLineError(self.line, f"{self.key} {reason}")

    @property
    def text(self) -> str:
        """Empty for null."""
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error("must be one value, not a list or a mapping")
        text: str = self._node.value.strip()
        return "" if text.lower() in _NULLS else text

    @property
    def words(self) -> list[str] | None:
        """A list, or one text with separators in it. None if it has no value at all."""
        is_list = isinstance(self._node, yaml.SequenceNode)
        items = self._node.value if is_list else [self._node]
        if not all(isinstance(item, yaml.ScalarNode) for item in items):
            raise self.error("must be names, in a list or with commas between them")
        # Each node once: aliases can repeat a long one many times.
        texts = (Field(self.key, self.line, item).text for item in dict.fromkeys(items))
        words = [word for text in texts for word in re.findall(r"[^\s,;]+", text)]
        return words if words or is_list else None


def split(text: str) -> tuple[list[Field], str]:
    """The fields and the body. Raises `BadLineError`."""
    if (match := _FENCED.fullmatch(text)) is None:
        line = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
        if text.lstrip().startswith("---"):
            raise BadLineError(line, "the front matter has no closing line of ---")
        raise BadLineError(line, "the file must begin with front matter, between lines of ---")
    before, source, body = match.groups()
    first_line = before.count("\n") + 2
    root = _compose(source, first_line)
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise BadLineError(first_line, "the front matter must be lines of `key: value`")
    fields = [
        Field(key.value, first_line + key.start_mark.line, value)
        for key, value in (root.value if root else ())
        if isinstance(key, yaml.ScalarNode)
    ]
    return fields, body.strip()


def _compose(source: str, first_line: int) -> yaml.Node | None:
    try:
        if source.count("[") + source.count("{") > _MAX_BRACKETS:
            raise RecursionError
        root: yaml.Node | None = yaml.compose(source, yaml.BaseLoader)
    except RecursionError:
        raise BadLineError(first_line, "the front matter is nested too deeply") from None
    except yaml.reader.ReaderError as error:
        line = first_line + source.count("\n", 0, error.position)
        raise BadLineError(line, f"not YAML: {error.reason}") from None
    except yaml.MarkedYAMLError as error:
        # An unclosed bracket or quote is noticed only further down.
        unclosed = error.context is not None and "block" not in error.context
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        raise BadLineError(
            first_line + (mark.line if mark else 0),
            f"not YAML: {error.problem}. A value with ': ' in it, or that begins with a symbol, "
            "needs quotes",
        ) from None
    return root
