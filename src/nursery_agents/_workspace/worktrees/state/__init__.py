"""What is known of a worktree, at any stage.

`claims` stores who owns the worktree, and which `checkout`s the worktree consists of. A `snapshot`
says what would be committed. It reads `agents_git` and `untracked`, and trusts neither the config
nor the index flags in the git folder that the agent can write to.
"""
