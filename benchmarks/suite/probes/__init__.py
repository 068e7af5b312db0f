"""The probes. Each is a function that runs in a fresh process, measures, and returns figures."""
