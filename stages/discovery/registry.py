"""The providers, by name."""

from typing import Any

from pipeline.components import Provider
from pipeline.registry import Registry

PROVIDERS: Registry[Provider[Any]] = Registry(
    "provider",
    "stages.discovery.providers",
    {
        "akamai": "akamai:AkamaiProvider",
        "akamai-sim": "akamai:AkamaiSimulator",
        "aws": "aws:AwsProvider",
        "aws-sim": "aws:AwsSimulator",
        "crusoe": "crusoe:CrusoeProvider",
        "crusoe-sim": "crusoe:CrusoeSimulator",
        "dra": "dra:DraProvider",
        "dsx": "dsx:DsxProvider",
        "dsx-sim": "dsx:DsxSimulator",
        "firebird": "firebird:FirebirdProvider",
        "firebird-sim": "firebird:FirebirdSimulator",
        "gcp": "gcp:GcpProvider",
        "gcp-sim": "gcp:GcpSimulator",
        "http": "http:HttpProvider",
        "infiniband-bm": "infiniband.bm:BareMetalProvider",
        "infiniband-file": "infiniband.file:CaptureProvider",
        "infiniband-k8s": "infiniband.k8s:KubernetesProvider",
        "infiniband-sim": "infiniband.file:SimProvider",
        "k8s-node-labels": "kubernetes:KubernetesProvider",
        "kubernetes": "kubernetes:KubernetesProvider",
        "lambdai": "lambdai:LambdaiProvider",
        "lambdai-sim": "lambdai:LambdaiSimulator",
        "lldp-bm": "lldp:BareMetalProvider",
        "lldp-k8s": "lldp:KubernetesProvider",
        "lldp-sim": "lldp:SimProvider",
        "minerva": "minerva:MinervaProvider",
        "nautobot": "nautobot:NautobotProvider",
        "nebius": "nebius:NebiusProvider",
        "nebius-sim": "nebius:NebiusSimulator",
        "netq": "netq:NetqProvider",
        "nscale": "nscale:NscaleProvider",
        "nscale-sim": "nscale:NscaleSimulator",
        "oci": "oci:OciProvider",
        "oci-imds": "oci_imds:OciImdsProvider",
        "oci-sim": "oci:OciSimulator",
        "test": "model:ModelProvider",
        "ufm": "ufm:UfmProvider",
    },
)
