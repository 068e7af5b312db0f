"""The records of a made-up night: a batch that is killed half way, and resumed hours later.

The records are written straight into a store, since a supervisor would need the whole night.
"""

import heapq
import itertools
import random

from nursery_agents import Attempt, Changes, StopReason, Usage, events
from tests.batch.records import EPOCH, call, event, record, reply

BATCH = "add-type-hints"
PAUSE = 3 * 3600
PACKAGES = ["billing", "auth", "search", "orders", "mail", "admin", "export", "catalog", "cart"]
MODULES = ["models", "views", "tasks", "client", "forms", "cache", "signals", "utils", "api"]
TROUBLE = {
    "model_error": "429: rate limit exceeded, request req_{number:06x}",
    "verify_failed": "verify failed 3 times: {path}:{line}: error: Missing return statement",
    "idle_timeout": "no progress for 600 s in bash: pytest tests/{line} -x",
    "budget_exceeded": "the task's budget of $0.5 is used up ($0.5{line} spent)",
}
PROMPT = (
    "Add type hints to {path} until `mypy --strict` passes on it.\n\n"
    "Do not change behaviour, and do not use Any or `type: ignore` unless a library has no types. "
    "Run the module's tests before you finish, and say what you changed and what you left."
)
ANSWER = (
    "Annotated {line} definitions in {path}; mypy --strict and the module's tests pass.\n\n"
    + "- A lookup could return None, which its callers never checked. It now raises.\n" * 12
)
OUTPUT = "A line of a file that the agent read, or of what a command printed.\n" * 15


class ChildHistory:
    """One child's transitions, log and attempts, which are made up as its clock advances."""

    def __init__(self, dice, path, now):
        self.dice = dice
        self.path = path
        self.now = now
        self.moves = []
        self.log = []
        self.attempts = []
        self.messages = []
        self.usage = Usage()

    def move(self, state, seconds):
        self.moves.append((state, self.now))
        self.now += seconds

    def turn(self):
        dice = self.dice
        self.now += dice.lognormvariate(2, 0.6)
        tokens = dice.randint(3000, 14000)
        usage = Usage(input_tokens=tokens, cost=tokens / 6e5, turns=1)
        self.usage += usage
        self.log.append(event(events.TextDelta, self.now, text="Let me look at that."))
        self.log.append(reply(self.now, usage.cost, "Let me look at that."))
        name, subject, seconds = dice.choice(
            [
                ("read", self.path, 0.2),
                ("edit", self.path, 0.3),
                ("grep", "def .*\\):", 0.8),
                ("bash", f"mypy --strict {self.path}", dice.uniform(4, 14)),
                ("bash", "pytest -q", dice.uniform(8, 40)),
            ]
        )
        error = "Found 3 errors in 1 file" if name == "bash" and dice.random() < 0.15 else None
        self.log += call(self.now, self.now + seconds, subject, name=name, error=error)
        self.now += seconds
        result = {"role": "toolResult", "text": OUTPUT, "message": {}}
        self.log.append(event(events.MessageEnded, self.now, **result))
        self.messages.append({"role": "toolResult", "content": [{"type": "text", "text": OUTPUT}]})

    def attempt(self, reason, error):
        self.move("queued", 20 if self.attempts else 0)
        began = self.now
        cost = self.usage.cost
        self.move("starting", self.dice.uniform(2, 5))
        self.move("running", 0)
        for _ in range(32 if reason == "budget_exceeded" else self.dice.randint(5, 19)):
            self.turn()
        if reason == "idle_timeout":
            self.log += call(self.now, None, "pytest -x")
            self.now += 600
        elif reason == "model_error":
            self.log.append(event(events.Retrying, self.now, attempt=1, delay=30, error=error))
            self.now += 31
        elif reason in ("finished", "verify_failed"):
            seconds = self.dice.uniform(8, 20)
            self.now += seconds
            verdict = {"passed": error is None, "seconds": seconds, "preview": error or ""}
            self.log.append(event(events.Checked, self.now, **verdict))
            self.move("settling", 0.5)
        self.attempts.append(
            Attempt(
                stop_reason=StopReason(reason),
                error=error,
                model="scripted/scripted-1",
                usage=Usage(cost=self.usage.cost - cost),
                started_at=EPOCH + began,
                ended_at=EPOCH + self.now,
            )
        )


def child(dice, path, now, *, is_killed=False, replaces=None):
    history = ChildHistory(dice, path, now)
    child_id = f"{dice.getrandbits(48):012x}"
    words = {"path": path, "line": dice.randint(10, 99), "number": dice.getrandbits(24)}
    [reason] = dice.choices(["finished", *TROUBLE], [90, 4, 3, 2, 1])
    if is_killed:
        reason = "cancelled"
    elif reason == "model_error" or dice.random() < 0.05:
        history.attempt("model_error", TROUBLE["model_error"].format(**words))
    error = "cancelled by SIGTERM" if is_killed else TROUBLE.get(reason, "").format(**words) or None
    if reason == "model_error" and dice.random() < 0.3:
        error = "529: the provider is overloaded"
    history.attempt(reason, error)
    changes = Changes(
        base="3f9c2e1",
        branch=f"agents/{child_id}",
        commit=f"{dice.getrandbits(28):07x}",
        files=1,
        insertions=words["line"] + 4,
        deletions=words["line"],
    )
    return record(
        path,
        reason,
        id=child_id,
        moves=history.moves,
        end=history.now,
        prompt=PROMPT.format(**words),
        output="Let me look at that." if error else ANSWER.format(**words),
        error=error,
        usage=history.usage,
        log=history.log,
        result={"attempts": history.attempts, "changes": changes, "messages": history.messages},
        task={"verify": ("/bin/sh", "-c", "mypy --strict src")},
        batch=BATCH,
        replaces=replaces,
    )


def night(count, at_once):
    """Yield `count` children, of which `at_once` // 2 are cancelled and later replaced."""
    dice = random.Random(7)
    slots = [n * 2.0 for n in range(at_once)]  # A heap of the times at which each slot is free.
    killed = []
    names = itertools.product(["", *(f"_{n}" for n in range(2, count))], PACKAGES, MODULES)
    paths = (f"src/{package}/{module}{suffix}.py" for suffix, package, module in names)
    resume = count * 3 // 5
    for number in range(count):
        if number == resume:
            slots = [max(slots) + PAUSE + n * 2.0 for n in range(at_once)]
        if number >= resume and killed:
            earlier = killed.pop(0)
            made = child(dice, earlier.status.key, slots[0], replaces=earlier.id)
        else:
            is_killed = resume - at_once // 2 <= number < resume
            made = child(dice, next(paths), slots[0], is_killed=is_killed)
            if is_killed:
                killed.append(made)
        heapq.heapreplace(slots, made.status.last_event_at - EPOCH)
        yield made
