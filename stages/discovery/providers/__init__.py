"""One module or folder for each way of learning where nodes are."""
