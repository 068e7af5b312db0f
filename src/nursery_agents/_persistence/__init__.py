"""A supervisor's use of its store: recording, resuming and detaching children."""
