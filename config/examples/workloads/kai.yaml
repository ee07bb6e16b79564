# A gang of four that KAI keeps under one spine, and under one leaf if there is room.
apiVersion: batch/v1
kind: Job
metadata:
  name: kai-one-spine
  annotations:
    # Without this, KAI ignores the next two. For one NVLink domain in a mixed cluster, name the pool's: fabric-nvidia-gb200.
    kai.scheduler/topology: fabric
    kai.scheduler/topology-required-placement: fabric.topograph.run/tier-1
    kai.scheduler/topology-preferred-placement: fabric.topograph.run/tier-0
    # Without this, KAI places a Job's pods one by one. It needs KAI 0.15.
    kai.scheduler/batch-min-member: "4"
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {kai.scheduler/queue: default-queue}
    spec:
      schedulerName: kai-scheduler
      restartPolicy: Never
      containers:
        - name: worker
          image: ubuntu:24.04
          command: [nvidia-smi, -L]
          resources:
            limits: {nvidia.com/gpu: 4}
