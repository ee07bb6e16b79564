"""One module or folder for each consumer of the topology."""
