# Slinky on GB200: one Slurm block for each NVLink clique, holding its slurmd pods. Block sizes follow the racks.
# List the ConfigMap in the Controller's spec.configFileRefs, and set TopologyPlugin=topology/block.
provider: dra
sinks:
  - name: slinky
    engine: slinky
    params:
      namespace: slurm
      podSelector:
        matchLabels: {app.kubernetes.io/name: slurmd}
      topologyConfigmapName: slurm-topology
      topologyConfigPath: topology.conf
      plugin: topology/block
