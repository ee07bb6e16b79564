apiVersion: v2
name: topocast
description: Discovers how a GPU cluster is wired and publishes it to Slurm and Kubernetes schedulers
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.27.0-0"
