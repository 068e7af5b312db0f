"""The rows on worktrees and merging, with scripted children, so that only git's work is timed."""

from .table import Row, number


async def worktrees(lab):
    """Make a worktree, edit one file, commit and remove the folder. Plain git does the same."""
    files = lab.size(5000, 10)
    seconds = await lab.probe("repositories.worktrees", files=files, rounds=lab.size(5, 1))
    ours, plain = seconds["ours"], seconds["plain"]
    cells = f"{number(ours)} s", f"`git worktree` {number(plain)} s"
    yield Row(f"A task's worktree of {files:,} files", *cells, ours / plain)


async def merging(lab):
    """Merge branches that each edit one file, under a check that takes next to no time."""
    count, files = lab.size((200, 2000), (2, 2))
    for bad in lab.size((0, 3), (1,)):
        figures = await lab.probe("repositories.merging", files=files, count=count, bad=bad)
        ours = f"{number(figures['seconds'])} s, {figures['checks']} checks"
        yield Row(f"{count} branches, {bad} failing the check", ours)
