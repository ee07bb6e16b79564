# A queue on the Topology "fabric", and a job that Kueue admits only when one leaf has room for all its pods.
# In a mixed cluster give each pool its own flavor, such as one for GB200s with topologyName: fabric-nvidia-gb200.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gpu
spec:
  nodeLabels: {nvidia.com/gpu.present: "true"}
  topologyName: fabric
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpu
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - {name: nvidia.com/gpu, nominalQuota: 288}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpu
spec:
  clusterQueue: gpu
---
apiVersion: batch/v1
kind: Job
metadata:
  name: kueue-one-leaf
  labels: {kueue.x-k8s.io/queue-name: gpu}
spec:
  parallelism: 4
  completions: 4
  suspend: true
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: fabric.topograph.run/tier-0
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits: {nvidia.com/gpu: 4}
