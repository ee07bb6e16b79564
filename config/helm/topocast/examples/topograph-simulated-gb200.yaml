# In Topograph's form: simulated GB200 Nodes, which have NVLink domains and no fabric.
provider:
  name: infiniband-k8s
  # Without this, the scan of a fabric that is not there would need attention for ever.
  facets: [domains]
  params:
    nodeSelector: {mokka.nvidia.com/type: sgpu}
    accelerator:
      source: nvidia-smi
      nvidiaSmi: {gpuOperatorNamespace: topograph, devicePluginDaemonSet: nvidia-smi}
engine:
  name: k8s
config:
  requestAggregationDelay: 2s
nodeObserver:
  topograph:
    trigger:
      nodeSelector: {mokka.nvidia.com/type: sgpu}
