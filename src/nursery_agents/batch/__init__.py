"""HTML reports on the batches in a store.

The package's private modules serve the `batch` command: they read task files, turn rows into
tasks, find the batch to resume, and format results.
"""

import lazy_loader

# `__init__.pyi` lists the public names. A name's module is imported when the name is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
