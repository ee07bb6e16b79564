"""Accelerator domains as the blocks of Slurm's block plugin."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from pipeline.topology import Node
from stages.sink.engines.slurm.layout import Block, Blocks
from stages.sink.engines.slurm.tree import Forest

# Slurm's largest block is at most 2^15 base blocks.
MAX_LEVELS = 16

Domains = Mapping[str, Sequence[str]]


def conf_block_name(number: int) -> str:
    return f"block{number:03}"


def hosts_by_domain(nodes: Mapping[str, Node]) -> Domains:
    domains: defaultdict[str | None, list[str]] = defaultdict(list)
    for name, node in nodes.items():
        domains[node.domain].append(name)
    return {domain: hosts for domain, hosts in domains.items() if domain}


def fabric_ranks(nodes: Mapping[str, Node]) -> dict[str, int]:
    """Each domain's rank by where its first host comes in the tree. Those on no switch come last, by name."""
    forest = Forest(nodes)
    order: list[str | None] = []
    for switch in forest.in_order():
        hosts = [nodes[name] for name in forest.hosts.get(switch, ())]
        if len(here := {host.domain for host in hosts}) > 1:
            order += (host.domain for host in sorted(hosts, key=lambda host: host.instance))
        else:
            order += here
    order += sorted({node.domain for node in nodes.values() if not node.path and node.domain})
    return {domain: rank for rank, domain in enumerate(dict.fromkeys(order)) if domain}


def doubling_sizes(blocks: Sequence[Block]) -> list[int]:
    base = min(len(block.nodes) for block in blocks if block.nodes)
    return [base << level for level in range(min(len(blocks).bit_length(), MAX_LEVELS))]


def one_block_each(
    domains: Domains, listed: Sequence[str], numbered: Sequence[str], name: Callable[[int], str]
) -> Blocks:
    """`listed` and `numbered` are two orders of the domains."""
    numbers = {domain: number for number, domain in enumerate(numbered, 1)}
    blocks = [Block(name(numbers[domain]), domains[domain], domain, domain) for domain in listed]
    return Blocks(blocks, doubling_sizes(blocks))
