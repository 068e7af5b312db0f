"""`python -m nursery_agents`, which is the same as the `nursery-agents` command."""

from .cli import main

main()
