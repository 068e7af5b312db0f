"""Finding the variables that have the key of a task's `Model`."""

from collections.abc import Mapping

from .._values.model import key_of
from .._values.task import Task
from .detection import find_secrets


def variables_with_key(task: Task[object], env: Mapping[str, str]) -> list[str]:
    """Return the variables that have the model's key, and so are kept from the agent's commands.

    A variable that the task itself sets is meant for the commands. A stand-in for a key, such as
    "ollama", may be a variable's value by chance.
    """
    key = key_of(task.model)
    if key is None or not any(find_secrets({"api_key": key})):
        return []
    return [name for name, value in env.items() if value.strip() == key and name not in task.env]
