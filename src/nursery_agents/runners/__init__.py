"""What runs a child: the `ChildRunner` contract and its implementations."""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
