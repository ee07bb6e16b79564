"""Errors that the steps of a write tell apart."""

from pipeline.errors import TopocastError


class NotToldError(TopocastError):
    """The file is in place, but Slurm must not load it yet."""
