# In Topograph's form: one Slurm block for each NVLink domain, in the ConfigMap that Slinky's chart makes for extra files.
provider:
  name: dra
  params:
    nodeSelector: {nvidia.com/gpu.present: "true"}
engine:
  name: slinky
  params:
    namespace: slurm
    podSelector:
      matchLabels: {app.kubernetes.io/name: slurmd}
    plugin: topology/block
    topologyConfigmapName: slurm-config-extra
    topologyConfigPath: topology.conf
nodeObserver:
  topograph:
    trigger:
      podSelector:
        matchLabels: {app.kubernetes.io/name: slurmd}
