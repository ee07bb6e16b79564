# Kubernetes' own topology-aware gang scheduling (KEP-5732), in the alpha API of Kubernetes 1.36. Untested.
# Needs the feature gates GenericWorkload, GangScheduling and TopologyAwareWorkloadScheduling, and that API enabled.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: one-domain
spec:
  schedulingPolicy:
    gang: {minCount: 4}
  schedulingConstraints:
    topology:
      - key: accelerator.topograph.run/domain
---
apiVersion: batch/v1
kind: Job
metadata:
  name: one-domain
spec:
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulingGroup: {podGroupName: one-domain}
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits: {nvidia.com/gpu: 4}
