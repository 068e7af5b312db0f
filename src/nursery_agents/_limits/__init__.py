"""What decides when a child may start: concurrency slots, the budget and the provider's rate limits."""
