"""Where a child works, and the commands that the supervisor runs there."""
