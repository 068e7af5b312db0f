"""The reports of a start that failed, and of what a keeper did."""

from collections.abc import Callable

from .._util.services import Services
from .._values.events import Diagnostic
from .._values.images import DamagedImageError
from .._values.lifecycle import StopReason
from .._values.reports import Failed, Reaped, Report
from .._values.start_errors import CannotStartError
from ..process.keeper_client import KeeperClient
from ..process.limits import name_limit
from ..process.sandbox.bubblewrap import Bubblewrap, explain_refusal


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


async def sandbox_refusal(what_failed: str, services: Services) -> Failed | None:
    """Return the report of a machine that cannot give a whole sandbox, or None if it can."""
    try:
        problem = await services.get(Bubblewrap).problem(is_whole=True)
    except OSError as error:
        return failed_start(what_failed, error)
    return None if problem is None else Failed(StopReason.SPAWN_ERROR, explain_refusal(problem))


def lost_keeper(how: str) -> Failed:
    """Build the report of a keeper that has died early, given a phrase such as "was killed"."""
    return Failed(StopReason.KEEPER_LOST, name_limit(f"the process that kept this child {how}"))


def report_end_of_keeper(
    keeper: KeeperClient, child_id: str, report: Callable[[Report], None]
) -> None:
    """Report what a keeper that has closed had to end, and what it could not end."""
    end = keeper.end
    if end is not None:
        report(Reaped(end.leftovers, end.survivors))
        if end.survivors:
            text = f"these processes outlasted SIGKILL: {list(end.survivors)}"
            report(Diagnostic(child_id=child_id, text=text))
    elif keeper.unaccounted:
        text = "processes may be left, as no keeper lived to end them"
        report(Diagnostic(child_id=child_id, text=text))
