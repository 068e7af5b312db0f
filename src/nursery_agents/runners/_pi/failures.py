"""An error on the way to a start, as a report."""

from ..._values.images import DamagedImageError
from ..._values.lifecycle import StopReason
from ..._values.reports import Failed
from ...pi.locate import CannotStartError
from ...process.limits import name_limit


def failed_start(what: str, error: Exception) -> Failed:
    reason = error.stop_reason if isinstance(error, CannotStartError) else StopReason.SPAWN_ERROR
    if isinstance(error, DamagedImageError):
        reason = StopReason.PROMPT_REJECTED
    return Failed(reason, name_limit(f"{what}: {error}"))
