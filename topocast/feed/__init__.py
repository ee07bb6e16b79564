"""One feed: building its components, joining its six actors, and running it once for a command."""
