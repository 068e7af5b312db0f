"""The supervisor behind the `subagent` tool of a Pi that is no child."""
