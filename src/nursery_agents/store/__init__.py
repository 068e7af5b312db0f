"""The SQLite store: children's records, which outlive their supervisors.

Any process can read a store through `Store`. Each supervisor writes its own children's records, and
is called their owner.
"""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
