"""What the actors run on: their messages, the contracts of components, the saved state and the status board."""
