"""Providers that read a file which already gives each node's place."""
