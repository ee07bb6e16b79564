# Pods as close together as there is room for. The weights add up, so each closer tier outranks those above it.
apiVersion: batch/v1
kind: Job
metadata:
  name: close
spec:
  parallelism: 8
  completions: 8
  template:
    metadata:
      labels: {job: close}
    spec:
      affinity:
        podAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: accelerator.topograph.run/domain
                labelSelector:
                  matchLabels: {job: close}
            - weight: 50
              podAffinityTerm:
                topologyKey: fabric.topograph.run/tier-0
                labelSelector:
                  matchLabels: {job: close}
            - weight: 25
              podAffinityTerm:
                topologyKey: fabric.topograph.run/tier-1
                labelSelector:
                  matchLabels: {job: close}
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits: {nvidia.com/gpu: 4}
