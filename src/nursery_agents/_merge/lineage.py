"""Queueing only the latest work, where some of a merge's results go on from others of them."""

from collections import defaultdict
from collections.abc import Sequence

import attrs

from .combining import Entry


def fold_continued(entries: Sequence[Entry]) -> tuple[list[Entry], dict[int, list[int]]]:
    """Take out each entry whose work a later child has gone on from.

    To merge the two one by one would bring back what the later child has undone.

    Returns:
        The entries to queue, and for the place of each other entry the places that bring its work.
    """
    by_tip = defaultdict(list)
    for entry in entries:
        by_tip[entry.tip].append(entry)
    forebears = {
        entry.place: [
            other
            for commit in entry.history
            for other in by_tip.get(commit, ())
            if other.tip != entry.tip or other.place < entry.place
        ]
        for entry in entries
    }
    carriers: dict[int, list[int]] = {
        each.place: [] for all_ in forebears.values() for each in all_
    }
    queued = []
    for entry in (each for each in entries if each.place not in carriers):
        tips = {each.result.id: each.tip for each in forebears[entry.place]}
        queued.append(attrs.evolve(entry, earlier_tips=tips, goes_on_from=[*tips.values()]))
        for each in forebears[entry.place]:
            carriers[each.place].append(entry.place)
    return queued, carriers
