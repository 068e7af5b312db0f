"""Frozen data, such as tasks, events and results, and the table of a child's states."""
