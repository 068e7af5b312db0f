"""The merge queue, which brings the branches of many results into one branch that passes a check.

`merge.py` is the entry. For each repository, `queue.py` has `combining.py` stack the rows' commits,
has `check.py` judge a stack, and moves the branch through `target.py`. `resolving.py` returns the
rows that were left out to their agents, through `sending_back.py`, which `revise` uses too.
"""
