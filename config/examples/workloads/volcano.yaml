# A gang of four under one leaf. Needs Volcano 1.14 and the plugin network-topology-aware in its scheduler's config.
# Earlier versions take a number instead: highestTierAllowed, as kubectl get hypernodes shows it.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: volcano-one-leaf
spec:
  schedulerName: volcano
  minAvailable: 4
  networkTopology:
    mode: hard
    highestTierName: fabric-tier-0
  tasks:
    - name: worker
      replicas: 4
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: worker
              image: ubuntu:24.04
              command: [nvidia-smi, -L]
              resources:
                limits: {nvidia.com/gpu: 4}
