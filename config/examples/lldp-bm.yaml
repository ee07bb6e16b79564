# A Slurm cluster on rail-optimised Ethernet. The management port is left out, and `root` lets a job span leaves.
provider:
  name: lldp-bm
  params: {interfaceRegex: '^eth_r[0-9]+_p[0-9]+$', root: fabric}
sinks:
  - {name: slurm, engine: slurm, params: {topologyConfigPath: /etc/slurm/topology.conf, reconfigure: true}}
