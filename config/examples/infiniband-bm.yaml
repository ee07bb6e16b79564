# A Slurm cluster on InfiniBand, with NVLink domains as blocks. The nodes come from Slurm.
provider:
  name: infiniband-bm
  params:
    adapters: [mlx5_0]
    accelerator: {source: nvidia-smi}
sinks:
  - name: slurm
    engine: slurm
    params: {plugin: topology/block, topologyConfigPath: /etc/slurm/topology.conf, reconfigure: true}
