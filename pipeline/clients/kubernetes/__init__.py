"""The process's one Kubernetes client, and the watch-fed caches on it. Importing these modules loads no HTTP stack."""
