"""Logs, traces and metrics. Each imports its library on first use, which keeps one-off commands quick to start."""
