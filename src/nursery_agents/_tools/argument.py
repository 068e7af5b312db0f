"""One argument that a model gives to a Python tool."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """What a parameter's annotation and default say about its argument.

    Attributes:
        key: The name under which the model gives the argument.
        kind: The type, with the constraints and the description.
        default: The default, or `inspect.Parameter.empty` if there is none or a factory makes it.
        make_default: Makes the value of a missing argument from the other arguments. None if the
            argument is required, or if Python supplies the default.
    """

    key: str
    kind: Any
    default: Any
    make_default: Callable[[dict[str, Any]], Any] | None

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty and self.make_default is None
