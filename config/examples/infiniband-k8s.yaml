# Kubernetes on InfiniBand. Brokers with the same provider section run the scans and report the NVLink domains.
provider:
  name: infiniband-k8s
  params:
    broker: {daemonSet: topocast-node-data-broker, namespace: topocast}
    accelerator: {source: nvidia-smi}
sinks:
  - {name: labels, engine: k8s}
