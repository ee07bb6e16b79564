"""Decides the blocks of one topology: their members, order, names and sizes."""

from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.topology import Topology
from pipeline.text import some
from stages.sink.slurm.block_adoption import BlockAdoption, name_the_rest
from stages.sink.slurm.block_order import Seat, packed, serves_as_well
from stages.sink.slurm.blocks import MAX_LEVELS, blocks_for, fixed_size_blocks
from stages.sink.slurm.domains import Domain, Domains, fabric_order
from stages.sink.slurm.inputs import Remarks, Site
from stages.sink.slurm.layout import Block, Blocks
from stages.sink.slurm.old_slurm import covering_size, with_former_members, without_short_blocks, without_short_domains
from stages.sink.slurm.params import LayoutParams, TopologyParams
from stages.sink.slurm.previous import Previous
from stages.sink.slurm.version import SHORT_UNITS_SINCE


class Cluster:
    """What all block topologies of one file share."""

    def __init__(self, topology: Topology, site: Site, machines: Domains, remarks: Remarks, *, is_yaml: bool) -> None:
        self.topology, self.site, self.machines, self.remarks, self.is_yaml = topology, site, machines, remarks, is_yaml
        self.numbered: Callable[[int], str] = ("block{}" if is_yaml else "block{:03}").format
        self.is_old = site.version < SHORT_UNITS_SINCE

    @cached_property
    def fabric_order(self) -> Callable[[str], tuple[int, str]]:
        return fabric_order(self.site.machines or self.topology, self.machines, self.site.cache)


class BlockLayout:
    """Sizes and padding follow from today's domains alone. With `stable`, blocks keep their names."""

    def __init__(
        self,
        cluster: Cluster,
        params: LayoutParams | TopologyParams,
        domains: Domains,
        previous: Previous,
        members: Container[str] | None,
        *,
        stable: bool,
    ) -> None:
        self._cluster, self._site, self._params, self._stable = cluster, cluster.site, params, stable
        self.adoption = BlockAdoption(previous, cluster.topology, cluster.site)
        self._domains = self.adoption.with_kept_nodes(domains, members) if cluster.site.unattended else dict(domains)

    def blocks(self) -> Blocks | None:
        if not self._domains:
            return None
        base, cut = self._base_and_cut()
        if not cut:
            self._choose_whole_domains()
        blocks = self._named(self._ordered(base, cut), is_cut=bool(cut))
        if self._cluster.is_old:
            return self._for_old_slurm(blocks, base, cut)
        sizes = cut or _doubling_sizes(base, len(blocks))
        blocks += self.adoption.still_named(blocks)
        # Slurm refuses a job that needs the blocks after the last whole one of the top size.
        blocks += [Block()] * (-len(blocks) % (sizes[-1] // sizes[0]))
        return Blocks(name_the_rest(blocks, self._cluster.numbered, self.adoption.empty_names()), sizes)

    @cached_property
    def _measured(self) -> Domains:
        """The domains that decide the sizes."""
        own = self._domains
        if self.adoption.kept:
            own = {name: domain for name, domain in own.items() if not domain.is_kept}
        if self._site.machines:
            machines = self._cluster.machines
            return own | {name: machines[name] for name in machines if name in own or not self._cluster.is_yaml}
        return own or self._domains

    def _base_and_cut(self) -> tuple[int, Sequence[int]]:
        """The base size, and the sizes that domains are cut to. There are none if each domain is one block."""
        if sizes := self._params.block_sizes:
            return sizes[0], sizes
        counts = [len(domain.hosts) for domain in self._measured.values()]
        if parts := [len(hosts) for domain in self._measured.values() for hosts in domain.sub_domains.values()]:
            base = max(parts)
            return base, sorted({base, base * min(blocks_for(max(counts), base), 1 << MAX_LEVELS - 1)})
        # A tray with a clique of its own does not set the size of every block.
        return self._pool_size() or _usual_size([count for count in counts if count > 1] or counts), ()

    def _pool_size(self) -> int:
        """The `domainSize` of the pool that has most of the domains, if it has one."""
        pools = (self._site.machines or self._cluster.topology).pools
        firsts = [domain.hosts[0] for domain in self._measured.values() if domain.hosts]
        sized = [pool for pool in pools if pool.domain_size and len(pool.nodes.intersection(firsts)) * 2 > len(firsts)]
        return (sized[0].domain_size or 0) if sized else 0

    def _choose_whole_domains(self) -> None:
        domains, measured = self._domains, self._measured
        if self._site.machines and not self._cluster.is_old:
            domains = {name: Domain((), domain.path) for name, domain in measured.items()} | domains
        singles = {name for name, domain in measured.items() if len(domain.hosts) == 1 and not domain.is_kept}
        if singles and len(singles) < len(measured):
            domains = {name: domain for name, domain in domains.items() if name not in singles} or domains
        self._domains = domains

    def _ordered(self, base: int, cut: Sequence[int]) -> list[Block]:
        """The previous order if it serves jobs as well as a fresh one, which is the usual one or else the best."""
        domains, cache, is_old = self._domains, self._site.cache, self._cluster.is_old
        measured = domains | dict(self._measured) if self._site.machines else domains
        counts = {name: len(measured[name].hosts) for name in domains}
        # A tray that fails must not move racks, so a fresh order takes one that lacks up to a quarter for whole.
        # An old release gets only whole blocks in the end: short ones are filled, left out, or lower the base.
        least = base / 2 if is_old else base * 0.75
        rounded = {name: base if count >= least else count for name, count in counts.items()}
        by_fabric = sorted(domains, key=self._cluster.fabric_order)
        is_by_name = cut and not self._site.unattended
        order = sorted(domains) if is_by_name else sorted(by_fabric, key=lambda name: rounded[name] < base)
        blocks = self._laid_out(order, cut)
        sizes = tuple(cut or _doubling_sizes(base, len(blocks)))
        serves = partial(self._serves, sizes, measured, bool(cut))
        racks = tuple([(name, measured[name].path, rounded[name]) for name in by_fabric])
        if len(sizes) > 1 and (best := cache(packed)(racks, base)) != order:
            better = self._laid_out(best, cut)
            order, blocks = (order, blocks) if serves(blocks, better, rounded) else (best, better)
        if (before := self.adoption.in_order(domains, order)) == order:
            return blocks
        kept, is_lowered = self._laid_out(before, cut), is_old and min(rounded.values()) < base
        return kept if is_lowered or serves(kept, blocks, rounded if is_old else counts) else blocks

    def _serves(
        self,
        sizes: tuple[int, ...],
        measured: Domains,
        is_cut: bool,
        blocks: Sequence[Block],
        other: Sequence[Block],
        counts: Mapping[str, int],
    ) -> bool:
        """Whether `blocks` serve jobs as well as `other`, if each whole domain had its nodes in `counts`."""

        def seat(block: Block) -> Seat:
            if not block.group:
                return 0, ()
            is_part = is_cut and len(block.nodes) < len(self._domains[block.domain].hosts)
            return len(block.nodes) if is_part else counts[block.domain], measured[block.domain].path

        own, others = ((*map(seat, one), *[(0, ())] * (-len(one) % (sizes[-1] // sizes[0]))) for one in (blocks, other))
        return len(sizes) == 1 or self._site.cache(serves_as_well)(own, others, sizes, self._site.cache)

    def _laid_out(self, order: Sequence[str], cut: Sequence[int]) -> list[Block]:
        domains, end = self._domains, len(order) if cut else 0
        # No larger block gains by the fragments at the end, so a sink gives them no fillers.
        while end > 1 and len(domains[order[end - 1]].hosts) * 2 < cut[0] and self._site.unattended:
            end -= 1
        to_cut = {name: domains[name] for name in order[:end]}
        blocks = fixed_size_blocks(to_cut, cut, self.adoption.in_previous_order) if cut else []
        return blocks + [Block("", domains[name].hosts, name, name) for name in order[end:]]

    def _named(self, blocks: list[Block], *, is_cut: bool) -> list[Block]:
        cluster, block_name = self._cluster, self._params.block_name
        blocks = self.adoption.named(blocks, only_kept=not self._stable)
        # In topology.conf, Topograph numbers whole domains in the order of their names.
        is_by_name = not (cluster.is_yaml or is_cut or any(block.name for block in blocks))
        numbers = {name: at for at, name in enumerate(sorted(self._domains), 1)} if is_by_name else {}
        blocks = name_the_rest(blocks, cluster.numbered, self.adoption.empty_names(), numbers)
        if not block_name:
            return blocks
        if self._site.unattended:
            blocks, unnamed = block_name.rename_leniently(blocks, self._site.cache)
            if unnamed:
                cluster.remarks.warnings.append(
                    f"blockName gives these nodes no name, or not that of their block: {some(unnamed)}; "
                    "they are listed all the same"
                )
            return name_the_rest(blocks, cluster.numbered)
        blocks = name_the_rest(block_name.rename(blocks), cluster.numbered)
        if (commonest := Counter(block.name for block in blocks).most_common(1)[0])[1] > 1:
            raise InputError(f"blockName: two blocks would both be called {commonest[0]}; each needs its own name")
        return blocks

    def _for_old_slurm(self, blocks: list[Block], base: int, cut: Sequence[int]) -> Blocks:
        site, remarks, is_explicit = self._site, self._cluster.remarks, bool(self._params.block_sizes)
        if site.unattended:
            topology, before = self._cluster.topology, self.adoption.previous
            floor = base if is_explicit or before.is_foreign else min([base, *before.section.sizes[:1]])
            known = site.slurm_nodes or {*topology.nodes, *topology.unplaced}
            blocks = with_former_members(blocks, before.section, floor, known, site, remarks)
            if before.section.blocks and not before.is_foreign:
                blocks = without_short_domains(blocks, floor, site, remarks)
        if cut:
            shape, warnings = without_short_blocks(Blocks(blocks, cut), site.version, explicit_sizes=is_explicit)
            remarks.warnings.extend(warnings)
        else:
            blocks = [block for block in blocks if block.nodes]
            shape = Blocks(blocks, _doubling_sizes(min(base, *(len(block.nodes) for block in blocks)), len(blocks)))
        return replace(shape, sizes=[*shape.sizes, *covering_size(shape.sizes, len(shape.blocks))])


def _doubling_sizes(base: int, blocks: int) -> list[int]:
    return [base << level for level in range(min(blocks.bit_length(), MAX_LEVELS))]


def _usual_size(counts: Collection[int]) -> int:
    """The largest size that a tenth of the domains have or exceed. Racks lose nodes, but they do not gain them."""
    return sorted(counts, reverse=True)[(len(counts) - 1) // 10]
