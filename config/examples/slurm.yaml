# A Slurm cluster on InfiniBand: keeps topology.conf equal to the wiring, and has slurmctld load it.
# Run it on the controller's host. slurm.conf needs TopologyPlugin=topology/tree.
# An existing file is adopted: its names and its other nodes stay, and a copy of it is kept.
http: {host: 127.0.0.1}
provider: infiniband-bm
sinks:
  - name: slurm
    engine: slurm
    params:
      topologyConfigPath: /etc/slurm/topology.conf
      reconfigure: true
