"""One conversation with an agent: its prompts, their cancellation, and its permission requests."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Final

from .._util.json_fields import Record, field, object_at, objects_in
from .._values.lifecycle import StopReason
from .._values.reports import Accepted, Failed, Paused, Report
from .._values.sizes import short_diagnostic
from .._values.start_errors import CannotStartError
from .connection import Connection, RemoteError, RequestId
from .opening import Opened
from .profile import Profile, read_error
from .questions import Questions
from .session_settings import Request
from .turn import Turn
from .updates import Updates

_MAX_QUEUED_MESSAGES: Final = 1000
_MAX_HELD_MESSAGES: Final = 10_000
_Opening = Generator[Request, Record, Opened]


class AcpClient:
    """The state of one conversation. A run is a turn, and one more for each queued message.

    Attributes:
        busy: The session is being opened, or a run is under way.
        opened: The session, once it is ready for prompts.
    """

    def __init__(
        self,
        child_id: str,
        profile: Profile,
        questions: Questions,
        send: Callable[[bytes], None],
        report: Callable[[Report], None],
        *,
        max_line_bytes: int,
        allow_stray_lines: bool,
    ) -> None:
        self.busy = False
        self.opened: Opened | None = None
        self._child_id = child_id
        self._profile = profile
        self._questions = questions
        self._report = report
        self._allow_stray_lines = allow_stray_lines
        self._connection = Connection(send, self, max_line_bytes)
        self._updates: Updates | None = None  # Only a turn that is under way has these.
        self._steering: deque[str] = deque()
        self._follow_ups: deque[str] = deque()
        self._held: deque[Callable[[], None]] = deque()  # These wait for a model call's end.
        self._is_aborting = False

    @property
    def turn(self) -> Turn | None:
        """The turn that is under way."""
        return None if self._updates is None else self._updates.turn

    def begin(self, opening: _Opening, text: str, images: Sequence[tuple[str, str]]) -> None:
        """Open the session and send the first prompt. An image is a media type and Base64."""
        self.busy = True

        def on_open(opened: Opened) -> None:
            blocks = [{"type": "image", "mimeType": kind, "data": data} for kind, data in images]
            whole = text if opened.preface is None else f"{opened.preface}\n\n{text}"
            self._start_turn(whole, blocks)

        self._go_on_opening(opening, on_open, None)

    def prompt(self, text: str) -> None:
        """Begin another run in the open session."""
        self.busy = True
        self._start_turn(text, [])

    def queue(self, text: str, *, is_follow_up: bool) -> bool:
        """Keep a message for the end of the turn. Return False if no run is under way."""
        if len(self._steering) + len(self._follow_ups) >= _MAX_QUEUED_MESSAGES:
            raise ValueError(f"{_MAX_QUEUED_MESSAGES:,} other messages are waiting")
        if not self.busy or self._is_aborting:
            return False
        (self._follow_ups if is_follow_up else self._steering).append(text)
        return True

    def abort(self) -> None:
        """Cancel the turn, and start no other."""
        self._is_aborting = True
        if self._updates is None or self.opened is None:
            self.busy = False
        else:
            self._connection.notify("session/cancel", {"sessionId": self.opened.session_id})
        self._questions.cancel_all()  # The protocol wants an answer to each permission request.

    def receive(self, data: bytes) -> None:
        """Take bytes from the agent, and make the reports that they lead to."""
        self._connection.receive(data)

    def take_notification(self, method: str, params: Record) -> None:
        updates = self._updates
        if updates is None:
            return
        assert self.opened is not None
        is_taken = self._profile.take_notification(method, params, updates.turn)
        is_update = method == "session/update" and params.get("sessionId") == self.opened.session_id
        if is_update and not is_taken:
            self._held.append(partial(updates.take, object_at(params, "update")))
        self._release_held()

    def take_request(self, request_id: RequestId, method: str, params: Record) -> None:
        if method != "session/request_permission":
            self._connection.refuse_method(request_id)
            return
        self._held.append(partial(self._take_permission_request, request_id, params))
        self._release_held()

    def _release_held(self) -> None:
        if len(self._held) > _MAX_HELD_MESSAGES:
            raise TypeError(f"a model call has over {_MAX_HELD_MESSAGES:,} updates")
        while self._held and (self._updates is None or not self._profile.is_model_writing):
            self._held.popleft()()

    def _take_permission_request(self, request_id: RequestId, params: Record) -> None:
        offered = objects_in(params, "options")
        options = {field(each, "kind", ""): each.get("optionId") for each in offered}
        decide = partial(self._decide, request_id, options)
        if self._updates is None or self._is_aborting:
            decide(False, None)
            return
        call = object_at(params, "toolCall")
        use = self._updates.take_call_to_approve(call)
        # The tool server asks `approve` about its own calls.
        if use is None or self._profile.task.approve is None:
            decide(True, None)
        else:
            call_id = field(call, "toolCallId", "")
            self._questions.ask("approve", use.name, use.arguments, call_id, decide)

    def take_bad_line(self, problem: str, *, is_stray: bool) -> None:
        text = f"the agent sent {problem}"
        if is_stray and self._allow_stray_lines:
            self._report(short_diagnostic(self._child_id, text))
        else:
            self._fail(StopReason.PROTOCOL_ERROR, text)

    def _decide(
        self, request_id: RequestId, options: Record, value: object, error: str | None
    ) -> None:
        """Answer a permission request. An option that lasts would change the user's settings."""
        option = options.get("allow_once" if value is True and error is None else "reject_once")
        outcome = {"outcome": "selected", "optionId": option}
        if option is None or self._is_aborting:
            outcome = {"outcome": "cancelled"}
        self._connection.respond(request_id, {"outcome": outcome})

    def _go_on_opening(
        self,
        opening: _Opening,
        on_open: Callable[[Opened], None],
        reply: Record | RemoteError | None,
    ) -> None:
        """Give `opening` the reply to its last request, and send its next request."""
        if self._is_aborting:
            return
        failed = f"could not start {self._profile.task.harness}"
        try:
            if isinstance(reply, RemoteError):
                request = opening.throw(reply)
            else:
                request = next(opening) if reply is None else opening.send(reply)
            self._connection.request(*request, partial(self._go_on_opening, opening, on_open))
        except StopIteration as done:
            self.opened = done.value
            on_open(done.value)
        except CannotStartError as error:
            self._fail(error.stop_reason, f"{failed}: {error}")
        except RemoteError as error:
            meaning = read_error(error).provider_error
            if meaning is not None and meaning.kind == "auth":
                self._fail(StopReason.PROMPT_REJECTED, f"No API key for the agent: {error}")
            else:
                self._fail(StopReason.SPAWN_ERROR, f"{failed}: {error}")
        except ValueError as error:
            self._fail(StopReason.SPAWN_ERROR, f"{failed}: {error}")

    def _start_turn(self, text: str, images: Sequence[Record]) -> None:
        """Ask the supervisor's leave, since only a turn's first model call can be held back."""
        assert self.opened is not None
        self._report(Accepted())
        self._report(Paused(self.opened.model, partial(self._send_prompt, text, images)))

    def _send_prompt(self, text: str, images: Sequence[Record]) -> None:
        assert self.opened is not None
        if self._is_aborting:
            return
        texts = [text] if self._profile.task.allow_commands else self._profile.quote_prompt(text)
        blocks = [*({"type": "text", "text": each} for each in texts), *images]
        params = {"sessionId": self.opened.session_id, "prompt": blocks}
        try:
            self._connection.request("session/prompt", params, self._end_turn)
        except ValueError as error:
            self._fail(StopReason.PROMPT_REJECTED, str(error))
            return
        turn = Turn(self._child_id, self._report, self.opened.model)
        self._updates = Updates(turn, self._profile)
        turn.add_prompt(text)

    def _end_turn(self, reply: Record | RemoteError) -> None:
        turn = self.turn
        assert turn is not None
        self._updates = None
        self._release_held()
        self._questions.cancel_all()
        verdict = turn.end(self._profile.end_turn(reply, turn))
        queued = self._steering or self._follow_ups
        has_worked = verdict.stop_reason in (StopReason.FINISHED, StopReason.EMPTY_ANSWER)
        if queued and has_worked and not self._is_aborting:
            self._start_turn(queued.popleft(), [])
        else:
            self.busy = False
            self._report(verdict)

    def _fail(self, stop_reason: StopReason, error: str) -> None:
        self.busy = self._updates is not None
        self._report(Failed(stop_reason, error))
