"""The library's loggers."""

import logging
from typing import Final

LOG: Final = logging.getLogger("nursery_agents")
LOG.addHandler(logging.NullHandler())

# Prompts, answers and errors, which may quote either. It is off until its own level is set.
TEXT_LOG: Final = LOG.getChild("text")
if TEXT_LOG.level == logging.NOTSET:
    TEXT_LOG.setLevel(logging.WARNING)
