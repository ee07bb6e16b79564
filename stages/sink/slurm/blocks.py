"""Cuts accelerator domains into blocks of given sizes, as Topograph does."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from pipeline.errors import InputError
from stages.sink.slurm.domains import Domain, Domains
from stages.sink.slurm.layout import Block

# Slurm's largest block is at most 2^15 base blocks.
MAX_LEVELS = 16
MAX_BLOCKS = 500_000

# Puts the hosts of a group in the order in which they fill its blocks.
Queue = Callable[[Iterable[str]], Sequence[str]]


def fixed_size_blocks(domains: Domains, sizes: Sequence[int], queue: Queue) -> list[Block]:
    """The domains in the order given, cut to the base size, with the fillers that keep larger blocks aligned."""
    base, top = sizes[0], sizes[-1]
    largest = max((len(domain.hosts) for domain in domains.values() if not domain.is_kept), default=1)
    padded = largest <= top if any(domain.sub_domains for domain in domains.values()) else len(sizes) > 1
    blocks: list[Block] = []
    for name, domain in domains.items():
        if domain.sub_domains:
            blocks += _divided_domain(name, domain, sizes, largest, queue)
        else:
            run = _cut(name, name, domain.hosts, len(domain.hosts) if domain.is_kept else base, queue)
            blocks += _filled(run, blocks_for(largest, base) if padded else 0)
        require_bounded(len(blocks))
    return blocks


def _cut(domain: str, group: str, hosts: Sequence[str], base: int, queue: Queue) -> list[Block]:
    ordered = queue(hosts) if len(hosts) > base else hosts
    parts = (ordered[start : start + base] for start in range(0, len(ordered), base))
    return [Block("", tuple(sorted(part)), domain, group) for part in parts]


def _groups_of(name: str, domain: Domain) -> dict[str, Sequence[str]]:
    """The sub-domains. Hosts that are in none form a further group, which takes the domain's name."""
    groups = defaultdict[str, Sequence[str]](tuple, domain.sub_domains)
    if sum(map(len, groups.values())) < len(domain.hosts):
        groups[name] = tuple(sorted({*groups[name], *set(domain.hosts).difference(*groups.values())}))
    return groups


def _divided_domain(name: str, domain: Domain, sizes: Sequence[int], largest: int, queue: Queue) -> list[Block]:
    base, top, groups = sizes[0], sizes[-1], _groups_of(name, domain)
    reference = max(map(len, groups.values()))
    width = blocks_for(reference, base) if reference <= top else 0
    require_bounded(width * len(groups))
    runs = (_cut(name, group, groups[group], base, queue) for group in sorted(groups))
    blocks = [block for run in runs for block in _filled(run, width)]
    width = blocks_for(min(largest, top), base)
    if len(blocks) > width and len(sizes) > 1:
        width = next((size // base for size in sizes if size >= len(blocks) * base), blocks_for(len(blocks), 1))
    return _filled(blocks, width)


def blocks_for(hosts: int, base: int) -> int:
    """The smallest power of two of blocks that holds that many hosts."""
    return 1 << ((hosts - 1) // base).bit_length()


def _filled(blocks: list[Block], width: int) -> list[Block]:
    return blocks + [Block(domain=blocks[0].domain)] * (width - len(blocks))


def require_bounded(blocks: int) -> None:
    if blocks > MAX_BLOCKS:
        raise InputError(
            f"this output needs over {MAX_BLOCKS:,} blocks and switches, fillers included; "
            "raise the first of blockSizes, lower the last, or ask for fewer topologies"
        )
