"""The `completion` command, which prints a shell's script for completing commands and flags."""

from typing import Literal

from .app import make_app
from .exits import OK
from .terminal import Terminal


def completion(shell: Literal["bash", "zsh", "fish"], /, *, terminal: Terminal) -> int:
    """Print the script with which a shell completes these commands and their flags.

    Save the script where your shell looks for it, and again after an upgrade:

    - bash: ~/.local/share/bash-completion/completions/nursery-agents
    - zsh: `_nursery-agents`, in a folder of your $fpath
    - fish: ~/.config/fish/completions/nursery-agents.fish

    Args:
        shell: The shell that the script is for.
    """
    terminal.emit(make_app().generate_completion(shell=shell))
    return OK
