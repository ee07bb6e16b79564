"""The engines, by name."""

from typing import Any

from pipeline.runtime.components import Engine
from pipeline.runtime.registry import Registry

ENGINES: Registry[Engine[Any, Any]] = Registry(
    "engine",
    "stages.sink",
    {
        "graph": "graph:GraphEngine",
        "k8s": "kubernetes.labels:LabelsEngine",
        "kai": "kubernetes.kai:KaiEngine",
        "kueue": "kubernetes.kueue:KueueEngine",
        "nfd": "kubernetes.nfd:NfdEngine",
        "slinky": "kubernetes.slinky:SlinkyEngine",
        "slurm": "slurm:SlurmEngine",
        "volcano": "kubernetes.volcano:VolcanoEngine",
    },
)
