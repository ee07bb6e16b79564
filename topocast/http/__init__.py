"""The HTTP server: Topograph's API, status and probes."""
