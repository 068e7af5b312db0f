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


def median_round(rounds, key):
    """Return the middle round's figures, with the failures of the worst round."""
    worst = max(rounds, key=itemgetter("failed"))
    return sorted(rounds, key=key)[len(rounds) // 2] | {n: worst[n] for n in ("failed", "error")}


def some_peers(lab):
    """Return the peers to run. With `--quick` that is one, since `short` runs both."""
    return lab.size(PEERS, PEERS[1:])


async def _short_in_host(lab):
    return await lab.real_pi(SDK, "short", lab.size(2000, 4), 100)


async def _short_in_processes(lab, rate):
    """Return the median by `rate` of each client that starts a process for each task.

    The clients take turns in three rounds of 12 tasks, 4 at a time.
    """
    rounds = {client: [] for client in (SUBPROCESS, *PEERS)}
    for repeat in range(lab.size(3, 1)):
        for client, so_far in rounds.items():
            so_far.append(await lab.real_pi(client, "short", lab.size(12, 1), 4, repeat=repeat))
    return {client: median_round(each, rate) for client, each in rounds.items()}


async def short(lab):
    """We run 2,000 tasks, 100 at a time. Answers come at once."""
    medians = await _short_in_processes(lab, _per_cpu_second)
    peers = {peer: medians[peer] for peer in PEERS}
    measure = "Short answers, `SdkRunner`: tasks per CPU second"
    yield against_best(measure, _per_cpu_second, await _short_in_host(lab), peers)


async def subprocess(lab):
    medians = await _short_in_processes(lab, _per_second)
    measure = "Short answers, `SubprocessRunner`: tasks per second"
    yield against_best(measure, _per_second, medians.pop(SUBPROCESS), medians)


async def bash(lab):
    """We run 600 tasks, 100 at a time, and each peer 16 at once. Deltas come 5 ms apart."""
    tasks = lab.size(16, 1)
    peers = {peer: await lab.real_pi(peer, "bash", tasks, tasks) for peer in some_peers(lab)}
    ours = await lab.real_pi(SDK, "bash", lab.size(600, 2), 100)
    measure = "The same with a command and 500 paced deltas"
    yield against_best(measure, _per_cpu_second, ours, peers)


async def reused(lab):
    """Each peer runs 200 tasks on one process. Its tasks share a folder, tools and extensions."""
    tasks = lab.size(200, 2)
    peers = {
        peer: await lab.real_pi(peer, "short", tasks, 1, reuse=True) for peer in some_peers(lab)
    }
    measure = "Short answers, against one reused process"
    yield against_best(measure, _per_cpu_second, await _short_in_host(lab), peers)


async def waiting(lab, client):
    """Return the count and the figures of a run in which all children wait for the model."""
    if lab.quick and client == SDK:
        return await all_open(lab)  # This saves a run.
    count = 1000 if client == SDK else lab.size(16, 1)
    return count, await lab.real_pi(client, "short", count, count, hold=True)


async def memory(lab):
    """Divide the whole tree's PSS, while every child's request is open, among the children."""
    megabytes = {}
    cells = {}
    for client in (SDK, *some_peers(lab)):
        count, figures = await waiting(lab, client)
        if "held" in figures and not figures["failed"]:
            megabytes[client] = figures["held"] / count / 1e6
        size = f"{number(megabytes[client])} MB" if client in megabytes else "none"
        cells[client] = f"{size}{failures(figures)}"
    ours = megabytes.pop(SDK, None)
    yield Row(
        "Per waiting child, `SdkRunner`: times less",
        cells[SDK],
        ", ".join(f"{peer} {cells[peer]}" for peer in some_peers(lab)),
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
    wait, cpu = (number(figures[name] * 1000) for name in ("stall", "stall_cpu"))
    yield Row("Worst stall of the event loop", f"{wait} ms, at most {cpu} ms computing")
