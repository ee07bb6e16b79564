"""What the actors run on: their messages, the contracts of components and the status board."""
