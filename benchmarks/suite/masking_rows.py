"""What masking adds to the rows `short` and `deltas`. The rounds take turns."""

import hashlib
from statistics import median

from . import stand_ins, work
from .lab import SDK, SUBPROCESS
from .table import compare, number

_PREFIXES = {
    "A_API_KEY": "sk-",
    "B_TOKEN": "ghp_",
    "C_SECRET": "",
    "D_PASSWORD": "w",
    "E_ACCESS_KEY": "AKIA",
}
_SECRETS = {
    name: prefix + hashlib.sha256(name.encode()).hexdigest() for name, prefix in _PREFIXES.items()
}


async def _compare(lab, measure, rounds, run):
    seconds, is_sound = ([], []), True
    for repeat in range(rounds):
        for has_secrets in (False, True) if repeat % 2 else (True, False):
            with lab.variables(_SECRETS if has_secrets else {}):
                figures = await run((repeat, has_secrets))
            seconds[has_secrets].append(figures["cpu"])
            is_sound = is_sound and not figures["failed"]
    without, masked = map(median, seconds)
    cells = f"{number(masked)} s", f"with none {number(without)} s"
    return compare(measure, *cells, masked / without, "≤", 1.03, sound=is_sound)


async def masking(lab):
    prompt = f"replay {lab.size(200_000, 2000)}"
    pieces = work.pieces(prompt)
    command = stand_ins.replaying(lab.folder / "masked", pieces, "".join(pieces))
    yield await _compare(
        lab,
        "Short answers, SDK runner, with five secrets: CPU",
        lab.size(5, 1),
        lambda repeat: lab.real_pi(SDK, "short", lab.size(2000, 4), 100, repeat=repeat),
    )
    yield await _compare(
        lab,
        "The deltas, with five secrets: CPU",
        lab.size(31, 1),
        lambda _: lab.client(SUBPROCESS, command, [prompt], 1),
    )
