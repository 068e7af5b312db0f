"""Turning an error that kept a child from starting into a stop reason and a report."""

from ..._values.images import DamagedImageError
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed
from ...pi.locate import CannotStartError
from ...process.limits import name_limit


def stop_reason_for(error: Exception) -> StopReason:
    """Return the stop reason of a child that this error has kept from starting."""
    if isinstance(error, CannotStartError):
        return error.stop_reason
    if isinstance(error, DamagedImageError):
        return StopReason.PROMPT_REJECTED
    return StopReason.SPAWN_ERROR


def failed_start(what_failed: str, error: Exception) -> Failed:
    """Build the report of such an error. The report names any system limit that is to blame."""
    return Failed(stop_reason_for(error), name_limit(f"{what_failed}: {error}"))
