"""Installing an agent program from npm. `node` finds Node, and `conda_forge` fetches programs.

Only the command line installs anything, and only when the user asks.
"""
