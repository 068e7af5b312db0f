"""The scripted work, which the model, the stand-in and the checks share.

A prompt is a kind and a number. Every answer has its task's number in it, so an answer that reaches
the wrong task is a failure.

    short    five deltas
    bash     a bash call, then 500 paced deltas that begin with what the call printed
    echo     the same bash call, then five deltas that begin in the same way
    replay   as many deltas as the number says, from the stand-in
"""

from collections import Counter
from itertools import cycle, islice

PROVIDER, MODEL = "scripted", "scripted-1"
PACED_DELTAS = 500
PACE = 0.005  # Seconds between deltas.
# Some words need escapes in JSON, and some are not ASCII.
_WORDS = ("The", " quick", " brown", " fox", " said", ' "', "café", '"', " →", " twice", ".\n")


def words(count):
    return list(islice(cycle(_WORDS), count))


def command(number):
    return f"echo task {number} got $((6 * 7))"


def pieces(prompt, printed=None):
    """Return the deltas of the answer. The model passes what bash really `printed`."""
    kind, number = prompt.split()
    if kind == "replay":
        return words(int(number))
    if kind in {"bash", "echo"}:
        first = f"task {number} got 42\n" if printed is None else printed
        return [first, *words(PACED_DELTAS - 1 if kind == "bash" else 4)]
    return [f"{number}: ", *words(4)]


def judge(prompts, outcomes):
    """Count the tasks that went right. An outcome is an error, or the answer and its deltas."""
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
