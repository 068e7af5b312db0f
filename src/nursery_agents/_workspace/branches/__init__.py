"""The branches and other refs that ended children have left in the user's repository.

`states` says where each branch is and whether it is merged, for which it reads `merge_notes`.
`diffs` gives a branch's patch, and `deleted_work` brings a stored result up to date. `our_refs`
deletes refs, and `checked_out` finds the branches that nobody but the user may move.
"""
