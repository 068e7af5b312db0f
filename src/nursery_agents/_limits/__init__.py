"""Who may start: concurrency slots, the budget and the provider's rate limits."""
