"""The library for asyncio programs, with the names and signatures that it has under trio."""

import lazy_loader

# `__init__.pyi` lists the public names. Each name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
