"""Scripts, which say what a scripted model replies to each request."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Literal, TypeAlias

import attrs
from trio.lowlevel import disable_ki_protection

from .._delegation.user_code import call_script
from .._util.public import public_in

MODEL: Final = "scripted/scripted-1"
DOLLARS_PER_MILLION: Final = {"input": 1.0, "output": 5.0}
KEPT_REQUESTS: Final = 1000


@public_in("nursery_agents.testing")
class UnscriptedTaskError(AssertionError):
    """The script has no reply to a request."""


@public_in("nursery_agents.testing")
@attrs.frozen
class Call:
    """A tool call. Real Pi runs the tool; `ScriptedRunner` acts out the other fields."""

    name: str
    arguments: Mapping[str, Any] = attrs.field(factory=dict)
    seconds: float = attrs.field(default=0.0, kw_only=True)
    output: str = attrs.field(default="", kw_only=True)
    is_error: bool = attrs.field(default=False, kw_only=True)


@public_in("nursery_agents.testing")
@attrs.frozen
class Reply:
    """One message from the model.

    Attributes:
        text: A list is streamed piece by piece.
        calls: Tools to run, after which the model is asked again.
        delay: Seconds before each piece of the text.
        end: "length" stops at the token limit, "hang" falls silent for good, and "cut" drops
            the connection.
    """

    text: str | Sequence[str] = ""
    calls: Sequence[Call] = attrs.field(default=(), kw_only=True)
    delay: float = attrs.field(default=0.0, kw_only=True)
    end: Literal["stop", "length", "hang", "cut"] = attrs.field(
        default="stop",
        kw_only=True,
        validator=attrs.validators.in_(("stop", "length", "hang", "cut")),
    )
    input_tokens: int = attrs.field(default=100, kw_only=True)
    output_tokens: int = attrs.field(default=20, kw_only=True)

    @property
    def pieces(self) -> Sequence[str]:
        """The pieces in which the text is streamed."""
        return [self.text] if isinstance(self.text, str) else self.text


@public_in("nursery_agents.testing")
@attrs.frozen
class HttpError:
    """A provider's refusal. Pi retries 429 and 5xx.

    A retry gets the script's next step, or this step again if this step is the last.

    Attributes:
        headers: More headers of the response, such as `{"Retry-After": "20"}`.
        body: The whole body of the response, as text or as a mapping to send as JSON. Without a
            `body`, the `message` is sent in the shape that the API has for errors.
    """

    status: int
    message: str = "scripted error"
    headers: Mapping[str, str] = attrs.field(factory=dict, hash=False, kw_only=True)
    body: str | Mapping[str, Any] | None = attrs.field(default=None, hash=False, kw_only=True)

    @property
    def text(self) -> str:
        """The `body` as text, or the `message` if there is no body."""
        if isinstance(self.body, Mapping):
            return json.dumps(dict(self.body), separators=(",", ":"))
        return self.message if self.body is None else self.body


@public_in("nursery_agents.testing")
@attrs.frozen(kw_only=True)
class Request:
    """What the model is asked.

    Attributes:
        prompt: The conversation's first prompt, which is the task's unless there is a history.
        turn: How many replies this conversation has had, since the start of its session.
        attempt: How many requests for this prompt and turn have just failed.
        user_messages: The first prompt, and then later prompts, steering and follow-ups.
        tool_results: The output of each tool call so far.
        tools: The names of the tools on offer.
        model: The id that was asked for.
        images: The media type of each image in the user's messages.
        temperature: The temperature that was asked for, if any.
        max_output_tokens: The limit on the reply's length, if any.
    """

    prompt: str
    turn: int
    attempt: int
    user_messages: tuple[str, ...]
    tool_results: tuple[str, ...]
    tools: tuple[str, ...]
    system_prompt: str
    model: str = MODEL.partition("/")[2]
    images: tuple[str, ...] = ()
    temperature: float | None = None
    max_output_tokens: int | None = None


Step: TypeAlias = str | Call | Reply | HttpError
Steps: TypeAlias = Step | Sequence[Step]
Script: TypeAlias = Mapping[str, Steps] | Callable[[Request], Steps | None]


def calls_by_id(reply: Reply, turn: int) -> dict[str, Call]:
    """Give each of a reply's tool calls an id that is unique in its conversation."""
    return {f"call_{turn}_{index}": call for index, call in enumerate(reply.calls)}


def is_failure(step: Step) -> bool:
    """Whether the step makes the model call fail, so that the step is no turn."""
    return isinstance(step, HttpError) or (isinstance(step, Reply) and step.end == "cut")


async def ask(script: Script, request: Request) -> Reply | HttpError:
    """Do `play`. A script function runs where the program's own code does."""
    if callable(script):
        return await call_script(lambda: play(script, request))
    return play(script, request)


@disable_ki_protection  # The script is the user's code.
def play(script: Script, request: Request) -> Reply | HttpError:
    """Return the script's reply to a request. Raises `UnscriptedTaskError` if there is none."""
    steps = script(request) if callable(script) else script.get(request.prompt)
    if inspect.iscoroutine(steps):
        steps.close()
        raise TypeError("a script must be a plain function, not an async one")
    if isinstance(steps, Step):
        # A function answers this very request. In a mapping, a lone step is the first turn.
        step = steps if callable(script) or request.turn == 0 else None
    else:
        step = _step_for(request, steps or ())
    if step is None:
        raise UnscriptedTaskError(
            f"the script has no reply to {request.prompt[:200]!r} at turn {request.turn}"
        )
    if isinstance(step, str):
        return Reply(step)
    return Reply(calls=[step]) if isinstance(step, Call) else step


def _step_for(request: Request, steps: Sequence[Step]) -> Step | None:
    """Pick the step for a request's turn and attempt.

    A failure is no turn of its own, but one attempt at the reply that follows the failure.
    """
    turn = 0
    attempts: list[Step] = []
    for step in steps:
        if not isinstance(step, Step):
            raise TypeError(f"a step must be a str, Call, Reply or HttpError, not {step!r}")
        if turn == request.turn:
            attempts.append(step)
        if not is_failure(step):
            turn += 1
    return attempts[min(request.attempt, len(attempts) - 1)] if attempts else None
