"""A worktree while an attempt works in it.

`open_worktree` ends the set-up, at which `earlier_work` is put back, and then runs each check. A
check looks for `leaks` and `conflicts`, and leaves in `check_history` what the commit needs.
`processes` says with which environment and limits the agent and its commands run there.
"""
