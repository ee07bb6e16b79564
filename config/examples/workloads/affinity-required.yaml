# Three pods under one leaf switch, or they wait. For one NVLink domain, use accelerator.topograph.run/domain.
apiVersion: batch/v1
kind: Job
metadata:
  name: one-leaf
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels: {job: one-leaf}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: fabric.topograph.run/tier-0
              labelSelector:
                matchLabels: {job: one-leaf}
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits: {nvidia.com/gpu: 4}
