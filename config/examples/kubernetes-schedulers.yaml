# One discovery of an InfiniBand fabric, published to every Kubernetes scheduler. Keep the sinks that you use.
# workloads/ has a job for each.
provider:
  name: infiniband-k8s
  params:
    nodeSelector: {nvidia.com/gpu.present: "true"}
    accelerator: {source: kubernetes-label, kubernetesLabel: {key: nvidia.com/gpu.clique}}
env:
  NFD_NAMESPACE: node-feature-discovery
sinks:
  # Kueue and KAI leave out a node that lacks a level, so every node gets every tier.
  - {name: labels, engine: k8s, params: {padTiers: true}}
  - {name: kueue, engine: kueue, params: {name: fabric}}
  - {name: kai, engine: kai, params: {name: fabric}}
  - {name: volcano, engine: volcano}
  - {name: nfd, engine: nfd}
