# Slinky on GB200: one Slurm block for each NVLink clique, holding the slurmd pods that are Ready.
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
      blockSizes: [18]
      stableBlocks: true
