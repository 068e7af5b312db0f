"""The `completion` command, which prints a shell's script for completing commands and flags."""

from typing import Final, Literal

from .app import make_app
from .exits import OK
from .terminal import Terminal

# cyclopts's script for zsh only defines a function, and so works only in a file of that function's
# name. With these lines, it also works under the usual name, and when it is sourced.
_ZSH_ENDING: Final = """
compdef _cyclopts_nursery-agents nursery-agents
if (( ${+compstate} )); then
  _cyclopts_nursery-agents "$@"
fi
"""


def completion(shell: Literal["bash", "zsh", "fish"], /, *, terminal: Terminal) -> int:
    """Print the script with which a shell completes these commands and their flags.

    Save the script where your shell looks for it, and again after an upgrade:

    - bash: ~/.local/share/bash-completion/completions/nursery-agents
    - zsh: `_nursery-agents`, in a folder of your $fpath
    - fish: ~/.config/fish/completions/nursery-agents.fish

    Args:
        shell: The shell that the script is for.
    """
    script = make_app().generate_completion(shell=shell)
    terminal.emit(script + _ZSH_ENDING if shell == "zsh" else script)
    return OK
