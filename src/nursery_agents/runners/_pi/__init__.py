"""The runners for Pi: a process for each child, a shared host, or a choice of the two."""
