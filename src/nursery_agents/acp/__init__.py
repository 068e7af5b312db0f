"""The Agent Client Protocol, version 1, and the agent programs that speak it.

- The protocol, which does no I/O: `connection` is JSON-RPC on lines, `client` one conversation,
  `opening` and `session_settings` the requests before its first prompt, and `updates` and `turn`
  make our events.
- The supervisor's tools: `tool_server` is an MCP server, of which `relay` is the agent's end, and
  `questions` has the calls and approvals that are open.
- What differs between agents: `profile` has the behaviour for an unknown agent, and `profiles`
  lists `claude` and `codex`, which share `project`.
- Starting an agent: `options`, `locate`, `install`, `invocation` and `start`.
- Conversations: `session_files` describes an agent's own files, and `saved_session` ours.

The runner's side is in `runners/_acp`.
"""
