"""The engines, by name."""

from typing import Any

from pipeline.components import Engine
from pipeline.registry import Registry

ENGINES: Registry[Engine[Any, Any]] = Registry(
    "engine",
    "stages.sink.engines",
    {
        "graph": "graph:GraphEngine",
        "k8s": "labels:LabelsEngine",
        "slurm": "slurm:SlurmEngine",
    },
)
