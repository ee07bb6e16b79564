"""What outlives a restart: the state document, the history and the freeze."""
