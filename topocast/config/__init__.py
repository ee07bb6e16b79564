"""The config file: its keys, and loading it with the files that it names."""
