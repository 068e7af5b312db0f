"""The error that keeps an agent from starting."""

from .lifecycle import StopReason


class CannotStartError(Exception):
    """An agent cannot be started, for the reason in the message."""

    def __init__(self, message: str, stop_reason: StopReason = StopReason.SPAWN_ERROR) -> None:
        super().__init__(message)
        self.stop_reason = stop_reason
