"""Removing the branches and conversations that a batch no longer needs.

`_facts.py` asks the store and git, `_names.py` works out what the user has named, `_rules.py`
decides about each row, and `_cleaner.py` deletes.
"""

from ._cleaner import Cleaner
from ._rules import Item

__all__ = ["Cleaner", "Item"]
