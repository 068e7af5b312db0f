"""Saving a worktree's work, and removing the worktree.

`closing` has `saving` commit each checkout, keeps what `conversions` finds that git would lose, and
mends `editable` installs. `rescue` does the same for killed runs, as far as `secret_notes` allow.
"""
