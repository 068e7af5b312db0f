"""All that is the operating system: spawn, signal, reap. Private."""
