"""Where a child works, and the commands that the supervisor runs there.

A folder imports only from the entries before it:

- `commands` runs a command under a keeper, and `confinement` works out an attempt's limits.
  `no_links`, `files` and `patterns` deal with files and paths, and `temporary` with sessions.
- `git/` runs git in the user's repository.
- `branches/` finds out what has become of the work that ended children left there.
- `worktrees/` gives each attempt a worktree, and saves the attempt's work to a branch.
"""
