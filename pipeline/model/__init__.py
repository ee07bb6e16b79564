"""What topocast knows of a cluster, as plain values: nodes, switches, cables and changes."""
