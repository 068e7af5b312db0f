from ._database import StoreError
from ._status import ChildStatus
from ._store import Store

__all__ = ["ChildStatus", "Store", "StoreError"]
