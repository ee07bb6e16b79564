"""Providers that read a site's own fabric, by scanning it or by asking the system that manages it."""
