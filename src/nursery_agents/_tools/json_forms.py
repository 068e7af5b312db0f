"""Writing the user's Python values as JSON: the result of a tool, and a typed answer."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any


def result_as_text(value: object) -> str:
    """Return what a tool returned as text. Raises `TypeError`, `ValueError` or `RecursionError`."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes | bytearray):
        return value.decode()
    text = _as_json(value, has_text_in_bytes=True)
    if "NaN" in text or "Infinity" in text:  # JSON has no such numbers.
        return json.dumps(json.loads(text, parse_constant=lambda _: None), ensure_ascii=False)
    return text


def answer_as_data(value: object, output: str) -> Any:
    """Return the JSON data of a typed answer or, if the value has none, that of the `output`."""
    with suppress(TypeError, ValueError, RecursionError):
        return json.loads(json.dumps(value))  # Plain data needs no import of cattrs.
    with suppress(Exception, SystemExit):  # The type's own serializers may raise anything.
        # Writing would use up an iterator in the value itself.
        return json.loads(_as_json(copy.deepcopy(value), has_text_in_bytes=False))
    return json.loads(output)


def _as_json(value: object, *, has_text_in_bytes: bool) -> str:
    from .converters import unstructure_other  # cattrs is slow to import.

    unstructure = _unstructurer(has_text_in_bytes)
    other = partial(unstructure_other, unstructure)
    return json.dumps(unstructure(value), ensure_ascii=False, default=other)


@cache
def _unstructurer(has_text_in_bytes: bool) -> Callable[[object], Any]:
    from .converters import make_unstructurer  # cattrs is slow to import.

    return make_unstructurer(has_text_in_bytes=has_text_in_bytes)
