"""What the pods of one job ask of their scheduler, and what room the Nodes have for those that wait."""
