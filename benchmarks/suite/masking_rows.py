"""The rows on what masking adds to `short` and `deltas`. Runs with and without it take turns."""

import hashlib
from operator import itemgetter

from . import stand_ins, work
from .lab import SDK, SUBPROCESS
from .pi_rows import median_round
from .table import Row, failures, number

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
    results = {"masked": [], "plain": []}
    for repeat in range(rounds):
        for case in ("plain", "masked") if repeat % 2 else ("masked", "plain"):
            with lab.variables(_SECRETS if case == "masked" else {}):
                results[case].append(await run((repeat, case)))
    masked = median_round(results["masked"], itemgetter("cpu"))
    plain = median_round(results["plain"], itemgetter("cpu"))
    return Row(
        measure,
        f"{number(masked['cpu'])} s{failures(masked)}",
        f"with none {number(plain['cpu'])} s{failures(plain)}",
        masked["cpu"] / plain["cpu"],
    )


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
