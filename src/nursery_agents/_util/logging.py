"""The library's loggers."""

import logging
from typing import Final

LOG: Final = logging.getLogger("nursery_agents")
LOG.addHandler(logging.NullHandler())

# This logger gets prompts, answers and errors, since an error may quote a prompt or an answer.
# Such text may be private, so the logger does not inherit a lower level from its parent.
TEXT_LOG: Final = LOG.getChild("text")
if TEXT_LOG.level == logging.NOTSET:
    TEXT_LOG.setLevel(logging.WARNING)
