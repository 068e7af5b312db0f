"""Joining a report's data and the files in `page/` into one HTML document."""

import base64
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, Final

from ..._util.text import escape_surrogates
from ...store._encoding import fields_of
from ._child import TEXT_CHARS, ChildEntry
from ._figures import Figures
from ._file import SIGNATURE

# The scripts are joined into one module. So each script comes after the scripts that it imports,
# and no two scripts may declare the same name.
_SCRIPTS: Final = (
    "format",
    "dom",
    "data",
    "address",
    "outcomes",
    "search",
    "work",
    "scale",
    "track",
    "summary",
    "charts",
    "child",
    "details",
    "rows",
    "filters",
    "main",
)
_NOT_FOR_SCRIPTS: Final = ("payments", "work", "check", "batch")
_CHILDREN_PER_PIECE: Final = 20
_IMPORT: Final = re.compile(r'^import \{[^}]*\} from "\./\w+\.mjs";\n', re.MULTILINE)


def render_page(
    batch: str | None, figures: Figures, children: Sequence[ChildEntry], data: Mapping[str, object]
) -> Iterator[str]:
    """Return the page's HTML in pieces, each of which is made when it is taken. This blocks.

    The page's scripts get `figures`, `children` and `data`.
    """
    import jinja2  # The import is slow, and the other commands should not wait for it.

    style = _asset("report.css")
    script = "\n".join(_IMPORT.sub("", _asset(f"{name}.mjs")) for name in _SCRIPTS)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(_asset("report.html.jinja")).generate(
        signature=SIGNATURE,
        batch=batch if batch is None or batch.isprintable() else repr(batch)[1:-1],
        figures=figures,
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=_json_pieces(children, {**data, "figures": figures, "text_limit": TEXT_CHARS}),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath("page", name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    """Return the hash by which the page's Content Security Policy allows a script or a style."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()


def _json_pieces(children: Sequence[ChildEntry], data: Mapping[str, object]) -> Iterator[str]:
    """Yield the JSON of `data` and "children" in pieces, since escaping copies a text thrice."""
    yield '{"children":['
    for start in range(0, len(children), _CHILDREN_PER_PIECE):
        if start:
            yield ","
        yield _inert_json(children[start : start + _CHILDREN_PER_PIECE])[1:-1]
    yield "]," + _inert_json(data).removeprefix("{")


def _inert_json(data: object) -> str:
    """Return JSON that is safe inside a script element.

    Each `<` is escaped, so that no text can end the element. So is each lone surrogate, which
    UTF-8 cannot encode.
    """
    text = json.dumps(
        data, default=_fields, ensure_ascii=False, check_circular=False, separators=(",", ":")
    )
    return escape_surrogates(text.replace("<", r"\u003c"))


def _fields(value: Any) -> dict[str, Any]:
    fields = fields_of(value)
    for name in _NOT_FOR_SCRIPTS:
        fields.pop(name, None)
    return fields
