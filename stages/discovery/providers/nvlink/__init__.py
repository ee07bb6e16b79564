"""NVLink domains, for the providers that take the parameter `accelerator`."""

from typing import Annotated, Literal

from pipeline.clients.kubernetes.names import check_label_key, check_namespace, check_object_name
from pipeline.errors import InputError
from pipeline.formats.marks import CONFIG_ONLY, READS_LABELS, config_only
from pipeline.formats.params import Params, if_empty
from pipeline.model.inventory import CLIQUE_LABEL as CLIQUE_LABEL

_NAMESPACE, _DAEMON_SET = "gpu-operator", "nvidia-device-plugin-daemonset"


class LabelSource(Params, frozen=True):
    key: Annotated[str, READS_LABELS] = ""


class SmiSource(Params, frozen=True):
    gpu_operator_namespace: Annotated[str, config_only(unless=_NAMESPACE)] = ""
    device_plugin_daemon_set: Annotated[str, config_only(unless=_DAEMON_SET)] = ""
    container: Annotated[str, CONFIG_ONLY] = ""

    def __post_init__(self) -> None:
        check_namespace(self.namespace, "gpuOperatorNamespace")
        check_object_name(self.daemon_set, "devicePluginDaemonSet")

    @property
    def namespace(self) -> str:
        return self.gpu_operator_namespace.strip() or _NAMESPACE

    @property
    def daemon_set(self) -> str:
        return self.device_plugin_daemon_set.strip() or _DAEMON_SET


class Accelerator(Params, frozen=True):
    source: Literal["none", "nvidia-smi", "kubernetes-label"]
    kubernetes_label: LabelSource = LabelSource()
    nvidia_smi: SmiSource = SmiSource()
    # Unset, they are read where they name the same thing as the source, and if the cluster lets us.
    compute_domain_cliques: bool | None = None

    def __post_init__(self) -> None:
        if self.source == "kubernetes-label":
            if not self.label:
                raise InputError("kubernetesLabel.key is required with the source kubernetes-label")
            check_label_key(self.label, "kubernetesLabel.key")

    @property
    def label(self) -> str:
        return self.kubernetes_label.key.strip() if self.source == "kubernetes-label" else ""


NO_ACCELERATOR = Accelerator("none")
AcceleratorSection = Annotated[Accelerator, if_empty(NO_ACCELERATOR)]
