"""The engines, by name."""

from typing import Any

from pipeline.runtime.components import Engine
from pipeline.runtime.registry import Registry

ENGINES: Registry[Engine[Any, Any]] = Registry(
    "engine",
    "stages.sink.engines",
    {
        "graph": "graph:GraphEngine",
        "k8s": "labels:LabelsEngine",
        "kai": "kai:KaiEngine",
        "kueue": "kueue:KueueEngine",
        "nfd": "nfd:NfdEngine",
        "slinky": "slinky:SlinkyEngine",
        "slurm": "slurm:SlurmEngine",
        "volcano": "volcano:VolcanoEngine",
    },
)
