"""Running Pi, in a process of its own or in a shared host."""
