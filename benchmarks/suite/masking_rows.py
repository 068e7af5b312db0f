"""The row on what masking adds to `short` and `deltas`. Both cases run at the same time."""

import hashlib
from functools import partial

from . import stand_ins
from .lab import SDK, SUBPROCESS, together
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
    """Return a row on the round with the median ratio. The twin lab has the secrets."""
    with lab.twin.variables(_SECRETS):
        sides = (partial(run, lab.twin), partial(run, lab))
        pairs = [await together(*sides) for _ in range(rounds)]
    masked, plain = sorted(pairs, key=lambda pair: pair[0]["cpu"] / pair[1]["cpu"])[rounds // 2]
    return Row(
        measure,
        f"{number(masked['cpu'])} s{failures(masked)}",
        f"with none {number(plain['cpu'])} s{failures(plain)}",
        masked["cpu"] / plain["cpu"],
    )


async def masking(lab):
    if not lab.quick:
        await together(*(partial(side.warm_up, SDK) for side in (lab, lab.twin)))
        yield await _compare(
            lab,
            "CPU of `short` with five secrets",
            1,
            lambda side: side.real_pi(SDK, "short", 1000, 100, repeat="masking"),
        )
    command, prompt = stand_ins.many_deltas(lab)
    yield await _compare(
        lab,
        "CPU of `deltas` with five secrets",
        lab.size(7, 1),
        lambda side: side.client(SUBPROCESS, command, [prompt], 1),
    )
