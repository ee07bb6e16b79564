"""The program: commands, settings, the wiring of the stages and the HTTP server. Only `topocast.plugin` is public."""

__version__ = "0.3.0"
