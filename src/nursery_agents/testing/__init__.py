"""Tools for testing programs that use agents, with no key and no network.

`open_scripted_model` serves a model that real Pi talks to. `ScriptedRunner` needs no Pi, and
works with `trio.testing.MockClock`. Both play the same scripts. `override` gives a
`ScriptedRunner` to every supervisor of a whole program.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
