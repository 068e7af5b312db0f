"""Confining a child's processes with bubblewrap.

`policy` turns an attempt's `Confinement` into a `Layout`, which says what each path is inside, and
takes its lists from `credentials`, `settings_files`, `toolchains`, `caches` and `git_files`. Most
of those find the user's folders through `user_setup`. `variables` makes the environment.
`reach` says where an agent may write, and `inputs` refuses the agent's links from there.
`guarded_files` adds the files of the agent programs, most of which only a runner can name.
`bubblewrap` finds out what works on this machine, and has a keeper make the sandbox.
`cures` says how to mend a machine on which that fails.
"""

from .bubblewrap import Bubblewrap
from .layout import Layout, SandboxError
from .policy import layout_for
from .variables import sandbox_environment

__all__ = ["Bubblewrap", "Layout", "SandboxError", "layout_for", "sandbox_environment"]
