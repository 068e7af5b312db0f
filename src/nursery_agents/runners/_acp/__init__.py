"""Running the agents that speak the Agent Client Protocol, for `SubprocessRunner`."""
