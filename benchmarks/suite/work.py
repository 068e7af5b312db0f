"""The scripted work, which the model, the stand-in and the checks share.

A prompt is a kind and a number. Every answer has its task's number in it, so an answer that reaches
the wrong task is a failure.

    short    five deltas
    bash     a bash call, then 500 paced deltas that begin with what the call printed
    echo     the same bash call, then five deltas that begin in the same way
    long     20 turns of 60 paced deltas and a call that gives 4 KB, by turns bash and read;
             then five deltas that say how many of the calls gave the right text
    replay   as many deltas as the number says, from the stand-in
"""

from collections import Counter
from itertools import cycle, islice

PROVIDER, MODEL = "scripted", "scripted-1"
PACED_DELTAS = 500
LONG_TURNS = 20
DELTAS_PER_TURN = 60
FILE_NAME = "notes.txt"
FILE_TEXT = "".join(f"{line:02} {'lorem ipsum ' * 5}\n" for line in range(64))  # 4,096 bytes.
PACE = 0.005  # Seconds between deltas.
# Some words need escapes in JSON, and some are not ASCII.
_WORDS = ("The", " quick", " brown", " fox", " said", ' "', "café", '"', " →", " twice", ".\n")


def words(count):
    return list(islice(cycle(_WORDS), count))


def command(number):
    return f"echo task {number} got $((6 * 7))"


def call_of_turn(turn):
    """Return the name and the arguments of the call that ends a turn of a long task."""
    return ("read", {"path": FILE_NAME}) if turn % 2 else ("bash", {"command": f"cat {FILE_NAME}"})


def pieces(prompt, printed=None, right_calls=LONG_TURNS):
    """Return the deltas of the answer. The model passes what the tools really gave."""
    kind, number = prompt.split()
    if kind == "long":
        return [f"{number} read {right_calls}: ", *words(4)]
    if kind == "replay":
        return words(int(number))
    if kind in {"bash", "echo"}:
        first = f"task {number} got 42\n" if printed is None else printed
        return [first, *words(PACED_DELTAS - 1 if kind == "bash" else 4)]
    return [f"{number}: ", *words(4)]


def judge(prompts, outcomes):
    """Count the tasks that went right.

    An outcome is an error, or a list of the answer and, if they were read, its joined deltas.
    """
    errors = Counter()
    for prompt in prompts:
        outcome = outcomes.get(prompt, "no result")
        if isinstance(outcome, str):
            errors[outcome[:120]] += 1
        elif set(outcome) != {"".join(pieces(prompt))}:
            errors["wrong answer or deltas"] += 1
    return {
        "done": len(prompts) - errors.total(),
        "failed": errors.total(),
        "error": errors.most_common(1)[0][0] if errors else None,
    }
