"""The rows on throughput, failures and stalls against concurrency, on the real Pi.

The model takes a second to give a short answer. At each level a client runs twice as many tasks
as it may run at once, from a cold start. A client has stopped gaining at the first level that
comes within 10% of its best. Clients with a process per task end at 64, which takes over 4 GB, and
run only 64 tasks there.
"""

from .lab import RUNNERS, SDK
from .pi_rows import some_peers
from .table import Row, number

LATENCY = 1.0
_LEVELS = (1, 4, 16, 64)
_SDK_LEVELS = (*_LEVELS, 256, 1024, 4096)
PLOT = "concurrency.svg"


async def _sweep(lab, client):
    """Return one client's figures for each level of concurrency."""
    levels = lab.size(_SDK_LEVELS if client == SDK else _LEVELS, (2,))
    waves, latency = lab.size((2, LATENCY), (1, 0.1))
    points = {}
    for level in levels:
        tasks = waves * level if client == SDK else min(waves * level, _LEVELS[-1])
        run = await lab.real_pi(client, "short", tasks, level, latency=latency, watch=True)
        points[level] = run | {"rate": run["done"] / run["seconds"]}
    return points


async def curves(lab):
    from .plot import draw  # Matplotlib is slow to import.

    clients = (*lab.size(RUNNERS, [SDK]), *some_peers(lab))
    sweeps = {client: await _sweep(lab, client) for client in clients}
    for client, points in sweeps.items():
        best = max(point["rate"] for point in points.values())
        top = max(points)
        knee = next(level for level, point in points.items() if point["rate"] >= 0.9 * best)
        gain = f"still gains at {top:,}" if knee == top else f"stops gaining at {knee:,}"
        failing = (f"; {p['failed']:,} fail at {n:,}" for n, p in points.items() if p["failed"])
        stall = max(point["stall"] for point in points.values())
        text = f"{number(best)}/s, {gain}; stall {number(stall * 1000)} ms{next(failing, '')}"
        yield Row(f"`{client}`", *((text, "") if client in RUNNERS else ("", text)))
    draw(sweeps, LATENCY, lab.folder / PLOT)
