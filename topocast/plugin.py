"""Everything that another package may import to add a source, a provider or an engine. The rest is private."""

from pipeline.errors import Failure, InputError, TopocastError
from pipeline.formats.params import Params
from pipeline.model.cabling import Cabling
from pipeline.model.findings import Domains, Fabric, Findings
from pipeline.model.inventory import Identity, Inventory, NodeKeys
from pipeline.model.topology import Node, Topology
from pipeline.runtime.components import (
    Change,
    Engine,
    EngineContext,
    Plan,
    Provider,
    ProviderContext,
    Source,
    SourceContext,
    Target,
    Wake,
)
from stages.sink.file_engine import FileEngine, FileParams

__all__ = [
    "Cabling",
    "Change",
    "Domains",
    "Engine",
    "EngineContext",
    "Fabric",
    "Failure",
    "FileEngine",
    "FileParams",
    "Findings",
    "Identity",
    "InputError",
    "Inventory",
    "Node",
    "NodeKeys",
    "Params",
    "Plan",
    "Provider",
    "ProviderContext",
    "Source",
    "SourceContext",
    "Target",
    "TopocastError",
    "Topology",
    "Wake",
]
