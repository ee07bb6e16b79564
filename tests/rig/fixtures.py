"""Fixtures for the real components."""
