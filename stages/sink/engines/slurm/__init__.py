"""Engine `slurm`: topology.conf, as text or kept in a file."""

from typing import Literal

from pipeline.topology import Topology
from stages.sink.engines.slurm.render import lay_out
from stages.sink.engines.slurm.text import banner, spell
from stages.sink.file_engine import FileEngine, FileParams


class SlurmParams(FileParams, frozen=True, kw_only=True):
    plugin: Literal["topology/tree", "topology/block"] = "topology/tree"
    slurm_version: str = ""


class SlurmEngine(FileEngine[SlurmParams]):
    def render(self, topology: Topology) -> str:
        text = spell(lay_out(topology, self.params.plugin))
        return banner(self.params.plugin) + text if self.params.topology_config_path else text

    def explain(self, node: str, topology: Topology) -> str | None:
        place = lay_out(topology, self.params.plugin).places().get(node)
        return f"listed as {place}" if place else "not listed"
