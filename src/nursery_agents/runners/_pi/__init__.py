"""Running Pi in a process of its own or in a shared host, and choosing between the two."""
