"""Topograph's requests: their form and ID, what a caller may ask for, and the jobs that answer them."""
