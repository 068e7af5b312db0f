"""Finding secrets, and masking them in text, events and results."""
