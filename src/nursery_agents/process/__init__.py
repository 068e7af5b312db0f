"""All that is the operating system: spawn, contain, signal, reap. Private."""
