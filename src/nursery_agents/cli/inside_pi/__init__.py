"""The supervisor behind the `subagent` tool of a user's own Pi.

`install-extension` gives Pi the extension `pi/interactive.mjs`, which starts this package as a
program. `server.py` answers the extension's messages.
"""
