"""The sources, by `kind`."""

from typing import Any

from pipeline.runtime.components import Source
from pipeline.runtime.registry import Registry

SOURCES: Registry[Source[Any]] = Registry(
    "source",
    "stages.source",
    {
        "file": "file:FileSource",
        "interval": "interval:IntervalSource",
        "nodes": "nodes:NodesSource",
        "pods": "pods:PodsSource",
        "slurm": "slurm:SlurmSource",
    },
)
