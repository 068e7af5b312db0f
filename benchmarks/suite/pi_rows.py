"""The rows on the real Pi. Only tasks whose answer and deltas were right count as done."""

from operator import itemgetter

from .lab import PEERS, SDK, SUBPROCESS
from .table import Row, failures, number


def _per_cpu_second(figures):
    return figures["done"] / figures["cpu"]


def _per_second(figures):
    return figures["done"] / figures["seconds"]


def against_best(measure, rate, ours, peers):
    """Return a row that compares our `rate` with the best peer's. `peers` has figures by name."""
    best = max(map(rate, peers.values()))
    cells = (
        f"{number(rate(ours))}{failures(ours)}",
        ", ".join(f"{name} {number(rate(each))}{failures(each)}" for name, each in peers.items()),
    )
    return Row(measure, *cells, rate(ours) / best if best else None)


async def _on_sdk(lab, kind):
    return await lab.real_pi(SDK, kind, lab.size(2000, 4), 100)


async def short(lab):
    """We run 2,000 tasks, 100 at a time, and each peer 50, 4 at a time. Answers come at once."""
    tasks = lab.size(50, 1)
    peers = {peer: await lab.real_pi(peer, "short", tasks, 4) for peer in PEERS}
    measure = "Short answers, SDK runner: tasks per CPU second"
    yield against_best(measure, _per_cpu_second, await _on_sdk(lab, "short"), peers)


async def bash(lab):
    """The counts are as in `short`, but a peer runs 16 tasks at a time. Deltas come 5 ms apart."""
    tasks = lab.size(50, 1)
    peers = {peer: await lab.real_pi(peer, "bash", tasks, 16) for peer in PEERS}
    measure = "A bash call and 500 paced deltas, SDK runner: tasks per CPU second"
    yield against_best(measure, _per_cpu_second, await _on_sdk(lab, "bash"), peers)


async def reused(lab):
    """Each peer runs 200 tasks on one process. Its tasks share a folder, tools and extensions."""
    tasks = lab.size(200, 2)
    peers = {peer: await lab.real_pi(peer, "short", tasks, 1, reuse=True) for peer in PEERS}
    measure = "Short answers, against one process reused with `new_session`: tasks per CPU second"
    yield against_best(measure, _per_cpu_second, await _on_sdk(lab, "short"), peers)


async def memory(lab):
    """Divide the whole tree's PSS, while every child's request is open, among the children."""
    counts = {SDK: lab.size(1000, 4), **dict.fromkeys(PEERS, lab.size(16, 1))}
    megabytes = {}
    cells = {}
    for client, count in counts.items():
        figures = await lab.real_pi(client, "short", count, count, hold=True)
        if "held" in figures and not figures["failed"]:
            megabytes[client] = figures["held"] / count / 1e6
        size = f"{number(megabytes[client])} MB" if client in megabytes else "none"
        cells[client] = f"{size} at {count:,}{failures(figures)}"
    ours = megabytes.pop(SDK, None)
    yield Row(
        "Memory per waiting child, SDK runner: times less",
        cells[SDK],
        ", ".join(f"{peer} {cells[peer]}" for peer in PEERS),
        min(megabytes.values()) / ours if ours and megabytes else None,
    )


async def all_open(lab):
    """Return the count and the figures of a run in which all sessions are open at once."""
    count = lab.size(10_000, 8)
    return count, await lab.real_pi(SDK, "short", count, count, hold=True, watch=True)


async def sessions(lab):
    """The model answers nothing until all requests are open. PSS is read then, and on a timer."""
    count, figures = await all_open(lab)
    ours = f"{figures['done']:,} complete{failures(figures)} in {number(figures['seconds'])} s"
    ours += f", peak {number(figures['peak'] / 1e9)} GB"
    ours += "" if "held" in figures else ", but never all open"
    yield Row(f"{count:,} sessions open at once", ours)


async def subprocess(lab):
    """The clients take turns in five rounds of 12 tasks, 4 at a time."""
    rounds = {client: [] for client in (SUBPROCESS, *PEERS)}
    for repeat in range(lab.size(5, 1)):
        for client, so_far in rounds.items():
            so_far.append(await lab.real_pi(client, "short", lab.size(12, 1), 4, repeat=repeat))
    medians = {client: median_round(each, _per_second) for client, each in rounds.items()}
    measure = "Short answers, subprocess runner: tasks per second"
    yield against_best(measure, _per_second, medians.pop(SUBPROCESS), medians)


def median_round(rounds, key):
    """Return the middle round's figures, with the failures of the worst round."""
    worst = max(rounds, key=itemgetter("failed"))
    return sorted(rounds, key=key)[len(rounds) // 2] | {n: worst[n] for n in ("failed", "error")}
