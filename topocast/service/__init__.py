"""A running server's work: its feeds, requests, leader election and reloads."""
