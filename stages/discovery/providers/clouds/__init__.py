"""Providers for rented clusters. `base` holds what they share."""
