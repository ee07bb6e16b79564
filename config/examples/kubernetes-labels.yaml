# Node labels for pod affinity, from the NVLink clique that GPU Feature Discovery reports.
# Used by workloads/affinity-required.yaml and workloads/nvbandwidth.yaml.
provider:
  name: dra
  params:
    nodeSelector: {nvidia.com/gpu.present: "true"}
sinks:
  - {name: labels, engine: k8s}
