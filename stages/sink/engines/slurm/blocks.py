"""Accelerator domains as the blocks of Slurm's block plugin."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from pipeline.errors import InputError
from pipeline.model.topology import Node
from stages.sink.engines.slurm.layout import Block
from stages.sink.engines.slurm.tree import Forest

# Slurm's largest block is at most 2^15 base blocks.
MAX_LEVELS = 16
MAX_BLOCKS = 500_000

Domains = Mapping[str, Sequence[str]]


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


def inferred_sizes(domains: Domains, nodes: Mapping[str, Node]) -> list[int]:
    """The largest sub-domain, and enough of those for the largest domain. Nothing if there are no sub-domains."""
    counts = Counter((node.domain, node.sub_domain) for node in nodes.values() if node.sub_domain and node.domain)
    if not counts:
        return []
    base = max(counts.values())
    top = base * min(_slots(max(map(len, domains.values())), base), 1 << MAX_LEVELS - 1)
    return sorted({base, top})


def fixed_size_blocks(domains: Domains, nodes: Mapping[str, Node], sizes: Sequence[int]) -> list[Block]:
    """The domains in the order given, cut to the base size, with the fillers that keep larger blocks aligned."""
    base, top, largest = sizes[0], sizes[-1], max(map(len, domains.values()))
    divided = {node.domain for node in nodes.values() if node.sub_domain}
    blocks: list[Block] = []
    for domain, hosts in domains.items():
        if domain in divided:
            blocks += _divided_domain(domain, hosts, nodes, sizes, largest)
        else:
            padded = largest <= top if divided else len(sizes) > 1
            blocks += _filled(cut(domain, domain, hosts, base), _slots(largest, base) if padded else 0)
        _require_bounded(len(blocks))
    return blocks + [Block()] * (-len(blocks) % (top // base))


def cut(domain: str, group: str, hosts: Iterable[str], base: int) -> list[Block]:
    ordered = sorted(hosts)
    return [Block("", ordered[start : start + base], domain, group) for start in range(0, len(ordered), base)]


def _divided_domain(
    domain: str, hosts: Sequence[str], nodes: Mapping[str, Node], sizes: Sequence[int], largest: int
) -> list[Block]:
    base, top = sizes[0], sizes[-1]
    groups: defaultdict[str, list[str]] = defaultdict(list)
    for host in hosts:
        groups[nodes[host].sub_domain or domain].append(host)
    reference = max(map(len, groups.values()))
    width = _slots(reference, base) if reference <= top else 0
    _require_bounded(width * len(groups))
    blocks = [block for name in sorted(groups) for block in _filled(cut(domain, name, groups[name], base), width)]
    width = _slots(min(largest, top), base)
    if len(blocks) > width and len(sizes) > 1:
        width = next((size // base for size in sizes if size >= len(blocks) * base), _slots(len(blocks), 1))
    return _filled(blocks, width)


def _slots(hosts: int, base: int) -> int:
    """The smallest power of two of blocks that holds that many hosts."""
    return 1 << ((hosts - 1) // base).bit_length()


def _filled(blocks: list[Block], width: int) -> list[Block]:
    return blocks + [Block(domain=blocks[0].domain)] * (width - len(blocks))


def _require_bounded(blocks: int) -> None:
    if blocks > MAX_BLOCKS:
        raise InputError(f"this layout needs over {MAX_BLOCKS:,} blocks, fillers included; raise the first blockSizes")
