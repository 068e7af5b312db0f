"""Splits Markdown into its YAML front matter and its body, and keeps the line of every value."""

import json
import re
from typing import Final

import attrs
import yaml

_FENCED: Final = re.compile(r"(\s*)---[ \t]*\n(.*?)^---+[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
# A key whose value is prose, with the indented lines that go on with the prose. An indented line
# that looks like a key is not among those lines, unless it names a part of an example.
_PROSE: Final = re.compile(
    r"^(?P<key>description|argument[-_]?hint|when[-_]?to[-_]?use)[ \t]*:[ \t]+(?P<text>[^\s|>].*"
    r"(?:\n[ \t]++(?:(?=(?:context|user|assistant|examples?):)|(?![\"']?[\w-]+[\"']?[ \t]*:))"
    r".*)*+)",
    re.IGNORECASE | re.MULTILINE,
)
_MAX_BRACKETS: Final = 500  # PyYAML's time is quadratic in the number of open brackets.
_MAX_CHARS: Final = 65_536  # PyYAML takes many seconds for a megabyte.
_NULLS: Final = ("", "~", "null")


class BadLineError(Exception):
    """A mistake in a file. The message begins with the number of the line."""

    def __init__(self, line: int, reason: str) -> None:
        super().__init__(f"{line}: {reason}")


@attrs.frozen
class Field:
    """One key of the front matter, with its value and its line.

    Scalars stay text, because YAML would make `thinking: off` false and `name: 007` seven.
    """

    key: str
    line: int
    _node: yaml.Node
    _first_line: int  # The line of the file at which the front matter begins.

    def error(self, reason: str) -> BadLineError:
        """Build an error about this field. `reason` continues a sentence that the key begins."""
        return BadLineError(self.line, f"{self.key:.80} {reason}")

    @property
    def text(self) -> str:
        """The value as text, which is empty for null. A list or a mapping is an error."""
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.error("must be one value, not a list or a mapping")
        text: str = self._node.value.strip()
        return "" if text.lower() in _NULLS else text

    @property
    def words(self) -> list[str] | None:
        """The names in a list, or in a text with separators. None if there is no value."""
        if not all(_is_scalar(item._node) for item in self.items):
            raise self.error("must be names, in a list or with commas between them")
        texts = (item.text for item in self.items)
        words = [word for text in texts for word in re.findall(r"[^\s,;]+", text)]
        return words if words or self.is_list else None

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    @property
    def items(self) -> list["Field"]:
        """The items of a list, or else this value alone."""
        nodes = self._node.value if self.is_list else [self._node]
        # Repeats are dropped, because YAML's aliases can repeat a long node many times.
        return [self._part(self.key, node, node) for node in dict.fromkeys(nodes)]

    @property
    def fields(self) -> list["Field"]:
        """The entries of a mapping."""
        if not self.is_mapping or not all(_is_scalar(key) for key, _ in self._node.value):
            raise self.error("must be lines of `key: value`")
        return [self._part(key.value, key, value) for key, value in self._node.value]

    def choice(self, choices: tuple[str, ...]) -> str | None:
        """Return the value in lower case, or None for null. It must be among `choices`."""
        if self.text and self.text.lower() not in choices:
            raise self.error(f"must be one of {', '.join(choices)}, not {self.text!r:.80}")
        return self.text.lower() or None

    def is_one_of(self, values: tuple[str, ...]) -> bool:
        """Return whether the value, or the only item of a list, is among `values`.

        An empty string among `values` stands for null, an empty list and an empty mapping.
        """
        if not self._node.value:
            return "" in values
        only, *others = self.items
        return not others and _is_scalar(only._node) and only.text.lower() in values

    def _part(self, key: str, start: yaml.Node, value: yaml.Node) -> "Field":
        return Field(key, self._first_line + start.start_mark.line, value, self._first_line)


def _is_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode)


def split(text: str) -> tuple[list[Field], str]:
    """Return the fields of the front matter, and the body. Raises `BadLineError`."""
    match = _FENCED.fullmatch(text)
    if match is None:
        line = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
        if text.lstrip().startswith("---"):
            raise BadLineError(line, "the front matter has no closing line of ---")
        raise BadLineError(line, "the file must begin with front matter, between lines of ---")
    before, source, body = match.groups()
    first_line = before.count("\n") + 2
    if len(source) > _MAX_CHARS:
        raise BadLineError(first_line, f"the front matter has over {_MAX_CHARS:,} characters")
    source = re.sub("(?<=[:-])\xa0", " ", source)  # Text from a web page has no-break spaces.
    try:
        root = _compose(source, first_line)
    except BadLineError:
        root = _compose(_PROSE.sub(_quote_if_not_yaml, source), first_line)
    fields = [] if root is None else Field("the front matter", first_line, root, first_line).fields
    return fields, body.strip()


def _quote_if_not_yaml(entry: re.Match[str]) -> str:
    """Quote prose such as `Use when: asked`, as other programs read it. All lines stay put."""
    try:
        _compose(entry[0], 0)
    except BadLineError:
        quoted = json.dumps(" ".join(entry["text"].split()), ensure_ascii=False)
        return f"{entry['key']}: {quoted}" + "\n" * entry[0].count("\n")
    return entry[0]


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
        # PyYAML notices an unclosed bracket or quote only further down, so name the opening line.
        unclosed = error.context is not None and "block" not in error.context
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        raise BadLineError(
            first_line + (mark.line if mark else 0),
            f"not YAML: {error.problem}. A value with ': ' in it, or that begins with a symbol, "
            "needs quotes",
        ) from None
    return root
