"""Whose each parameter of each provider and engine is: the caller's, the operator's, or needing credentials."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from pipeline.formats.documents import with_json_types


class Classes(Struct, frozen=True):
    """Key paths, with spaces between. Under `credentials` and `operator`, a section stands for all that is in it."""

    # Any request may set these.
    caller: str = ""
    # These choose what is fetched or extracted, or from where, so a request that sets one brings its own credentials.
    credentials: str = ""
    # These choose a program, a place to run it, or what the process's own identity is used for.
    operator: str = ""


def _under(section: str, keys: str) -> str:
    return " ".join(f"{section}.{key}" for key in keys.split())


_TLS = "caFile insecureSkipVerify"
_CABLING = "nodeNameMap includeDevices excludeDevices includeSwitches excludeSwitches pins"
_ACCELERATOR = _under("accelerator", "source kubernetesLabel.key computeDomainCliques")
# Only infiniband-k8s runs a program in the pods that these name.
_SMI_PODS = _under("accelerator.nvidiaSmi", "gpuOperatorNamespace devicePluginDaemonSet container")
_SCAN = f"{_CABLING} {_ACCELERATOR} adapters scanTimeout"
_LLDP = "interfaces interfaceRegex root"
_NODE_LABELS = Classes("topologyLabels preset acceleratorLabel nodeSelector requireReady onMissingLabel")
_SIMULATED = ("akamai", "aws", "crusoe", "dsx", "firebird", "gcp", "lambdai", "nebius", "nscale", "oci")

PROVIDER_PARAMS = {
    **{f"{cloud}-sim": Classes("trimTiers modelFileName api_error") for cloud in _SIMULATED},
    "akamai": Classes("trimTiers", f"apiUrl {_TLS}", "imdsUrl"),
    "aws": Classes("trimTiers", operator="endpoint imdsUrl"),
    "aws-file": Classes("path"),
    "crusoe": Classes("trimTiers nodeSelector"),
    "dra": Classes(f"nodeSelector {_ACCELERATOR} {_SMI_PODS}"),
    "dsx": Classes("trimTiers", f"base_url vpc_id {_TLS}"),
    "firebird": Classes("trimTiers", f"apiUrl {_TLS}"),
    "gcp": Classes(
        "trimTiers nvlinkMachineTypes serviceAccountKeysSecret workloadIdentityFederation",
        operator="endpoint imdsUrl project_id",
    ),
    "http": Classes("trimTiers missingNodes timeout", f"request auth pagination parsing maxResponseBytes {_TLS}"),
    "infiniband-bm": Classes(f"{_SCAN} {_SMI_PODS}", operator="local scanFrom sudo"),
    "infiniband-file": Classes(f"path {_CABLING}"),
    "infiniband-k8s": Classes(f"nodeSelector {_SCAN}", operator=f"broker {_SMI_PODS}"),
    "infiniband-sim": Classes(f"ibnetdiscoverFileName {_CABLING}"),
    "k8s-node-labels": _NODE_LABELS,
    "kubernetes": _NODE_LABELS,
    "lambdai": Classes("trimTiers", f"url {_TLS}"),
    "lldp-bm": Classes(_LLDP, operator="socket sudo"),
    "lldp-k8s": Classes(f"nodeSelector railID {_LLDP}", operator="socket"),
    "lldp-sim": Classes(f"lldpFileName {_LLDP}"),
    "minerva": Classes(credentials=f"apiUrl nvlink {_TLS}"),
    "nautobot": Classes("trimTiers", f"endpoint deviceRole switchRoles location platform excludeStatuses {_TLS}"),
    "nebius": Classes("trimTiers", operator="endpoint imdsUrl"),
    "netq": Classes(credentials=f"apiUrl nmx {_TLS}"),
    "nscale": Classes("trimTiers", f"radarApiUrl instanceApiUrl {_TLS}", "imdsUrl"),
    "oci": Classes("trimTiers", operator="endpoint federationEndpoint imdsUrl"),
    "oci-imds": Classes("trimTiers", operator="imdsUrl"),
    "test": Classes("modelFileName generateResponseCode topologyResponseCode errorMessage testcaseName description"),
    "topology-file": Classes("path topology"),
    "ufm": Classes(_CABLING, f"apiUrl {_TLS}"),
}

_BLOCKS = "plugin blockSizes blockName.nodeNameRegexp blockName.format stableBlocks"
_LAYOUT = (
    f"topologyConfigPath slurmVersion {_BLOCKS} {_under('topologies', f'{_BLOCKS} clusterDefault nodes partition')}"
)
_PODS = _under("podSelector", f"matchLabels {_under('matchExpressions', 'key operator values')}")

ENGINE_PARAMS = {
    "graph": Classes("topologyConfigPath"),
    "k8s": Classes(
        "nodeSelector fabricLabels acceleratorLabel acceleratorDomainSourceLabel preset padTiers healthLabel"
    ),
    "kai": Classes("name labelsFrom levels"),
    "kueue": Classes("name labelsFrom levels"),
    "nfd": Classes("nodeSelector cleanup groups acceleratorDomainSourceLabel"),
    "slinky": Classes(
        f"{_LAYOUT} {_PODS} {_under('topologies', _PODS)} namespace topologyConfigmapName nodeSelector "
        "acceleratorDomainSourceLabel useDynamicNodes configUpdateMode"
    ),
    "slurm": Classes(f"{_LAYOUT} reconfigure minReconfigureInterval"),
    "volcano": Classes("nodeSelector"),
}

# Topograph's requests spell these defaults out, which chooses nothing.
_DEFAULTS = {
    "accelerator.nvidiaSmi.gpuOperatorNamespace": "gpu-operator",
    "accelerator.nvidiaSmi.devicePluginDaemonSet": "nvidia-device-plugin-daemonset",
}
# Topograph's requests name their project, so they may where the config does not.
_OPEN_UNLESS_CONFIGURED = frozenset({"project_id"})


def chosen(paths: list[str], asked: Mapping[str, Any], configured: Mapping[str, Any]) -> Iterator[str]:
    """The paths at which a request's completed parameters are not the config's. Null in place of a value counts."""
    for path in paths:
        own, given = value_at(configured, path), value_at(asked, path)
        if own is None and path in _OPEN_UNLESS_CONFIGURED:
            continue
        if _or_default(given, path) != _or_default(own, path):
            yield path


def value_at(params: Mapping[str, Any], path: str) -> Any:
    """Two spellings of one key are refused later, so neither can hide behind the other."""
    value: Any = params
    for part in path.lower().split("."):
        section = value if isinstance(value, Mapping) else {}
        value = {key.lower(): item for key, item in section.items() if item is not None}.get(part)
    return with_json_types(value)


def _or_default(value: object, path: str) -> object:
    return _DEFAULTS.get(path) if value in (None, "") else value
