# Slurm 25.05 or later: NVLink blocks for one partition, and the switch tree for another.
# In slurm.conf:  PartitionName=gb200 Topology=nvlink ...  and  PartitionName=h100 Topology=fabric ...
http: {host: 127.0.0.1}
provider:
  name: infiniband-bm
  params: {accelerator: {source: nvidia-smi}}
sinks:
  - name: slurm
    engine: slurm
    params:
      topologyConfigPath: /etc/slurm/topology.yaml
      reconfigure: true
      topologies:
        nvlink: {plugin: topology/block, partition: gb200}
        fabric: {plugin: topology/tree, partition: h100}
        rest: {plugin: topology/flat, clusterDefault: true}
