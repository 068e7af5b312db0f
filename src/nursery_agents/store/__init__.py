"""Children's records, which outlive their supervisors and which any process can read."""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
