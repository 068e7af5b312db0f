"""Making a worktree, before any agent or set-up has run there.

`making` checks out a `starting_point`, with a `git_folder` for each checkout and a `python_hook`.
`git_sandbox` confines our git commands there, and `copying` brings files that git does not track.
"""
