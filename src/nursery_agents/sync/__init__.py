"""The library for blocking code, with the names and signatures of trio's form but no `await`."""

import lazy_loader

# `__init__.pyi` lists the public names. Each name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
