"""The rows against Pi's own SDK in one Node process, with no supervision.

The clients take turns. Each ratio is the median of the rounds' ratios, because the machine's speed
changes less within a round than between rounds.
"""

from statistics import median

from .lab import BARE_SDK, BATCH, SDK
from .table import Row, failures, number

_AT_ONCE = 64
_NAMES = {SDK: "`SdkRunner`", BATCH: "`batch`, with its store"}


async def _against_bare_sdk(lab, work, kind, tasks):
    rounds = {client: [] for client in (SDK, BARE_SDK, BATCH)}
    for repeat in range(lab.size(3, 1)):
        for client, so_far in rounds.items():
            options = {"subscribe": False} if client == SDK else {}
            so_far.append(
                await lab.real_pi(client, kind, tasks, _AT_ONCE, repeat=repeat, **options)
            )

    def cell(client):
        milliseconds = median(1000 * each["cpu"] / tasks for each in rounds[client])
        worst = max(rounds[client], key=lambda each: each["failed"])
        return f"{number(milliseconds)} ms{failures(worst)}"

    for client, name in _NAMES.items():
        pairs = zip(rounds[client], rounds[BARE_SDK], strict=True)
        ratio = median(ours["cpu"] / bare["cpu"] for ours, bare in pairs)
        measure = f"{work}, {name}: CPU per task"
        yield Row(measure, cell(client), f"{BARE_SDK}, {cell(BARE_SDK)}", ratio)


def long(lab):
    """Run 64 agents at once, for 20 turns with a tool each."""
    return _against_bare_sdk(lab, "20 turns with tools", "long", lab.size(_AT_ONCE, 1))


def short(lab):
    """Run 2,000 tasks, 64 at once, whose answers come at once."""
    return _against_bare_sdk(lab, "Short answers", "short", lab.size(2000, 4))
