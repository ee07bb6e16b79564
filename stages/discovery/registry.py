"""The providers, by name."""

from typing import Any

from pipeline.components import Provider
from pipeline.registry import Registry

PROVIDERS: Registry[Provider[Any]] = Registry(
    "provider",
    "stages.discovery.providers",
    {
        "dra": "dra:DraProvider",
        "infiniband-file": "infiniband.file:CaptureProvider",
        "test": "model:ModelProvider",
    },
)
