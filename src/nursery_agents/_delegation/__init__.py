"""What an agent asks of the supervisor: approvals, Python tools, dialogs and subagents."""
