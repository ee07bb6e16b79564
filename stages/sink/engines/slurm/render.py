"""From the topology to a layout. Pure."""

from pipeline.errors import InputError
from pipeline.topology import Topology
from stages.sink.engines.slurm.blocks import conf_block_name, fabric_ranks, hosts_by_domain, one_block_each
from stages.sink.engines.slurm.layout import DEFAULT_TOPOLOGY, Entry, Layout
from stages.sink.engines.slurm.tree import build_tree


def lay_out(topology: Topology, plugin: str) -> Layout:
    if plugin == "topology/tree":
        if not any(node.path for node in topology.nodes.values()):
            raise InputError("topology/tree needs switches, and the provider found none; use topology/block")
        tree = build_tree(topology.nodes, topology.pathless(), topology.switch_names)
        return Layout([Entry(DEFAULT_TOPOLOGY, tree)])
    if not (domains := hosts_by_domain(topology.nodes)):
        raise InputError("topology/block needs accelerator domains, and the topology has none; use topology/tree")
    blocks = one_block_each(domains, list(fabric_ranks(topology.nodes)), sorted(domains), conf_block_name)
    return Layout([Entry(DEFAULT_TOPOLOGY, blocks)])
