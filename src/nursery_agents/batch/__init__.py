"""Reports on batches. The files and templates of the `batch` command are here too, and private."""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
