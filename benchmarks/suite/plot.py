"""Drawing the concurrency curves as a small SVG, whose bytes depend only on the figures."""

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

_STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "nursery-agents",
}
# Each line has its own marker as well as its own colour.
_LINES = (("#0072b2", "o"), ("#009e73", "s"), ("#d55e00", "^"), ("#cc79a7", "v"))


@matplotlib.rc_context(_STYLE)
def draw(sweeps, latency, path):
    figure = Figure(figsize=(7, 4.4), layout="constrained")
    rates, failed = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    for (client, points), (colour, marker) in zip(sweeps.items(), _LINES, strict=False):
        style = {"color": colour, "marker": marker, "markersize": 5, "clip_on": False}
        working = {level: point["rate"] for level, point in points.items() if point["done"]}
        rates.plot(list(working), list(working.values()), label=client, **style)
        shares = [100 * p["failed"] / (p["failed"] + p["done"]) for p in points.values()]
        failed.plot(list(points), shares, **style)
    rates.set(xscale="log", yscale="log", ylabel="Tasks per second")
    rates.set_title(f"Real Pi, with a model that answers after {latency:g} s", loc="left")
    rates.legend(frameon=False)
    rates.grid(color="#e5e5e5")
    rates.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    levels = sorted({level for points in sweeps.values() for level in points})
    failed.set_xticks(levels, [f"{level:,}" for level in levels])
    failed.set(xlabel="Tasks at once", ylabel="Failed, %", ylim=(0, 100))
    for axis in (rates.xaxis, rates.yaxis):
        axis.set_minor_locator(NullLocator())
    figure.savefig(
        path, facecolor="white", metadata=dict.fromkeys(("Creator", "Date", "Type", "Format"))
    )
