"""Runners, which start and stop a child's agent: the `ChildRunner` contract and our own runners.

The modules at this level serve any runner. `_pi` runs Pi on this machine, and `_ray` hands each
child to a runner on a node of a Ray cluster.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
