"""What decides when a child may start: slots, the budget and the provider's rate limits."""
