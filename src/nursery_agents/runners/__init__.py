"""Runners, which start and stop a child's agent: the `ChildRunner` contract and our own runners.

`_subprocess` gives any agent a process of its own. `_pi` has Pi's agents and its shared host, and
`_acp` the agents that speak the Agent Client Protocol. `_auto` chooses between a host and a
process, and `_ray` hands each child to a runner on a node of a Ray cluster. The other modules
serve any runner.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
