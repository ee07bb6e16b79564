# One InfiniBand discovery feeds the labels and three schedulers, from two replicas. Keep the sinks that you use.
provider:
  name: infiniband-k8s
  params:
    nodeSelector: {nvidia.com/gpu.present: "true"}
    accelerator:
      source: kubernetes-label
      kubernetesLabel: {key: nvidia.com/gpu.clique}
sinks:
  - {name: labels, engine: k8s}
  - {name: kueue, engine: kueue, params: {name: fabric}}
  - {name: kai, engine: kai, params: {name: fabric}}
  - {name: volcano, engine: volcano}
replicaCount: 2
networkPolicy: {enabled: true}
nodeDataBroker:
  hostAccess: true
  validatingAdmissionPolicy: {enabled: true}
