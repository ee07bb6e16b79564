"""The engines that write to Kubernetes. Each says what it wants, and one reconciler finds the writes."""
