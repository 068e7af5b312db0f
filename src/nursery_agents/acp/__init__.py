"""The Agent Client Protocol, version 1, and the agent programs that speak it.

    connection.py   JSON-RPC on lines
    client.py       one conversation with an agent: prompts, cancellation and permissions
    opening.py      the requests that come before the first prompt
    turn.py         an agent's updates as our events
    tool_server.py  the supervisor's tools as an MCP server; `relay.py` is the agent's end of it
    profile.py      what may differ between agents, with the behaviour for an unknown agent
    session_files.py  an agent's own files of a conversation; `saved_session.py` is our file of it
    claude/, codex/ all that is particular to these agents
    locate.py       the command of a harness; `install.py` installs one
    invocation.py   the environment and the sandbox of an agent's process

The protocol does no I/O: bytes come in through `receive`, and leave through a `send` function.
"""
