"""The probe of whole processes, from their start to their exit."""

import subprocess

from ..meters import stopwatch


def cpu_seconds(commands, rounds):
    """Run the commands in turn, and return a list of each command's CPU seconds by its name."""
    seconds = {name: [] for name in commands}
    for _ in range(rounds):
        for name, argv in commands.items():
            with stopwatch() as figures:
                subprocess.run(argv, capture_output=True, check=True)
            seconds[name].append(figures["cpu"])
    return seconds
