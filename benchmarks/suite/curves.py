"""The rows on throughput, failures and stalls against concurrency, on the real Pi.

The model takes a second to give a short answer. At each level a client runs twice as many tasks
as it may run at once, from a cold start. A client has stopped gaining at the first level that
comes within 10% of its best. Clients with a process per task end at 64, which takes over 4 GB, and
run only 64 tasks there.
"""

from pathlib import Path

from .lab import PEERS, RUNNERS, SDK
from .pi_rows import all_open
from .table import Row, failures, number

LATENCY = 1.0
_LEVELS = (1, 4, 16, 64)
_SDK_LEVELS = (*_LEVELS, 256, 1024, 4096, 8192)
_PLOT = Path(__file__).parents[2] / "docs" / "concurrency.svg"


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

    sweeps = {client: await _sweep(lab, client) for client in (*RUNNERS, *PEERS)}
    for client, points in sweeps.items():
        best = max(point["rate"] for point in points.values())
        top = max(points)
        knee = next(level for level, point in points.items() if point["rate"] >= 0.9 * best)
        gain = f"still gains at {top:,}" if knee == top else f"stops gaining at {knee:,}"
        failing = (f"fails at {n:,}{failures(p)}" for n, p in points.items() if p["failed"])
        yield Row(
            f"Concurrency, {client}",
            f"{gain}; {next(failing, f'no failure up to {top:,}')}",
            "; ".join(
                f"{level:,}: {number(point['rate'])}/s, {number(point['peak'] / 1e6)} MB"
                for level, point in points.items()
            ),
        )
    draw(sweeps, LATENCY, lab.size(_PLOT, lab.folder / _PLOT.name))


def _stall(figures):
    wait, cpu = (number(figures[name] * 1000) for name in ("stall", "stall_cpu"))
    return f"{wait} ms (at most {cpu} ms of its own CPU)"


async def stalls(lab):
    """Report the worst stall over each client's whole curve, and with all sessions open."""
    worst = {}
    for client in (*RUNNERS, *PEERS):
        points = await _sweep(lab, client)
        figures = {n: max(point[n] for point in points.values()) for n in ("stall", "stall_cpu")}
        worst[client] = f"{_stall(figures)} up to {max(points):,} at once"
    peers = ", ".join(f"{peer} {worst[peer]}" for peer in PEERS)
    for runner in RUNNERS:
        other = "" if runner == SDK else peers  # The peers do not reach the SDK runner's levels.
        yield Row(f"Worst stall of the event loop, {runner}", worst[runner], other)
    count, figures = await all_open(lab)
    yield Row(f"The same with {count:,} sessions open", _stall(figures))
