"""Providers that read only what Kubernetes holds."""
