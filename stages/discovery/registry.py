"""The providers, by name."""

from typing import Any

from pipeline.runtime.components import Provider
from pipeline.runtime.registry import Registry

PROVIDERS: Registry[Provider[Any]] = Registry(
    "provider",
    "stages.discovery.providers",
    {
        "akamai": "clouds.akamai:AkamaiProvider",
        "akamai-sim": "clouds.simulator:Simulator",
        "aws": "clouds.aws:AwsProvider",
        "aws-file": "clouds.aws_file:AwsFileProvider",
        "aws-sim": "clouds.simulator:Simulator",
        "crusoe": "clouds.crusoe:CrusoeProvider",
        "crusoe-sim": "clouds.simulator:Simulator",
        "dra": "kubernetes.dra:DraProvider",
        "dsx": "clouds.dsx:DsxProvider",
        "dsx-sim": "clouds.simulator:Simulator",
        "firebird": "clouds.firebird:FirebirdProvider",
        "firebird-sim": "clouds.simulator:Simulator",
        "gcp": "clouds.gcp:GcpProvider",
        "gcp-sim": "clouds.simulator:Simulator",
        "http": "clouds.http:HttpProvider",
        "infiniband-bm": "fabrics.infiniband.bm:BareMetalProvider",
        "infiniband-file": "fabrics.infiniband.file:CaptureProvider",
        "infiniband-k8s": "fabrics.infiniband.k8s:KubernetesProvider",
        "infiniband-sim": "fabrics.infiniband.file:SimProvider",
        "k8s-node-labels": "kubernetes.labels:KubernetesProvider",
        "kubernetes": "kubernetes.labels:KubernetesProvider",
        "lambdai": "clouds.lambdai:LambdaiProvider",
        "lambdai-sim": "clouds.simulator:Simulator",
        "lldp-bm": "fabrics.lldp:BareMetalProvider",
        "lldp-k8s": "fabrics.lldp:KubernetesProvider",
        "lldp-sim": "fabrics.lldp:SimProvider",
        "minerva": "fabrics.minerva:MinervaProvider",
        "nautobot": "fabrics.nautobot:NautobotProvider",
        "nebius": "clouds.nebius:NebiusProvider",
        "nebius-sim": "clouds.simulator:Simulator",
        "netq": "fabrics.netq:NetqProvider",
        "nscale": "clouds.nscale:NscaleProvider",
        "nscale-sim": "clouds.simulator:Simulator",
        "oci": "clouds.oci:OciProvider",
        "oci-imds": "clouds.oci_imds:OciImdsProvider",
        "oci-sim": "clouds.simulator:Simulator",
        "test": "files.model:ModelProvider",
        "topology-file": "files.topology_file:TopologyFileProvider",
        "ufm": "fabrics.ufm:UfmProvider",
    },
)
