# Measures NVLink bandwidth between two nodes of one clique. Needs NVIDIA's DRA driver and the MPI Operator.
# A ComputeDomain connects the pods wherever they land; it is the affinity that keeps them in one clique.
# For REGISTRY, put the registry that holds NVIDIA's k8s-samples image, or your mirror of it.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: nvbandwidth
spec:
  numNodes: 0
  channel:
    resourceClaimTemplate: {name: nvbandwidth-channel}
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: nvbandwidth
spec:
  slotsPerWorker: 4
  launcherCreationPolicy: WaitForWorkersReady
  sshAuthMountPath: /home/mpiuser/.ssh
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          securityContext: {runAsUser: 1000}
          containers:
            - name: launcher
              image: REGISTRY/nvidia/k8s-samples:nvbandwidth-v0.7-8d103163
              command: [mpirun, -np, "8", --map-by, "ppr:4:node"]
              args: [nvbandwidth, -t, multinode_device_to_device_memcpy_read_ce]
    Worker:
      replicas: 2
      template:
        metadata:
          labels: {job: nvbandwidth}
        spec:
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: accelerator.topograph.run/domain
                  labelSelector:
                    matchLabels: {job: nvbandwidth}
          securityContext: {runAsUser: 1000}
          resourceClaims:
            - {name: channel, resourceClaimTemplateName: nvbandwidth-channel}
          containers:
            - name: worker
              image: REGISTRY/nvidia/k8s-samples:nvbandwidth-v0.7-8d103163
              command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
              resources:
                limits: {nvidia.com/gpu: 4}
                claims:
                  - name: channel
