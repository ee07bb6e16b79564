"""Decides the blocks of one topology: their members, order, names and sizes."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.mappings import without
from pipeline.model.facet import FABRIC
from pipeline.model.hostlist import count, expand
from pipeline.model.topology import Topology
from pipeline.text import some
from stages.sink.slurm.adoption import ExistingFile, keep_blocks, never_placed, numbering_in
from stages.sink.slurm.block_notes import note_on_order, note_on_splits
from stages.sink.slurm.blocks import fixed_size_blocks
from stages.sink.slurm.domains import Domain, Domains, fabric_order
from stages.sink.slurm.inputs import Remarks, Site
from stages.sink.slurm.layout import Block, Blocks
from stages.sink.slurm.numbering import Numbering, Slot
from stages.sink.slurm.old_slurm import with_former_members, without_short_blocks, without_short_domains
from stages.sink.slurm.params import LayoutParams, TopologyParams
from stages.sink.slurm.sizes import (
    covering_size,
    doubling_sizes,
    next_base,
    refusing_sizes,
    sub_domain_sizes,
    usual_size,
)
from stages.sink.slurm.stable import Rearrangement, name_the_rest, named_after, refilled, slots_of
from stages.sink.slurm.version import SHORT_UNITS_SINCE


class Cluster:
    """What all block topologies of one file share."""

    def __init__(self, topology: Topology, site: Site, machines: Domains, remarks: Remarks, *, is_yaml: bool) -> None:
        self.topology, self.site, self.machines, self.remarks, self.is_yaml = topology, site, machines, remarks, is_yaml
        self.numbered: Callable[[int], str] = ("block{}" if is_yaml else "block{:03}").format
        self.is_old = site.version < SHORT_UNITS_SINCE

    @cached_property
    def fabric_order(self) -> Callable[[str], tuple[int, str]]:
        return fabric_order(self.site.machines or self.topology, self.machines)


class BlockLayout:
    """Call `recall`, and then `blocks`. `numbering` is then what there is to remember."""

    def __init__(
        self, cluster: Cluster, params: LayoutParams | TopologyParams, domains: Domains, *, stable: bool
    ) -> None:
        self._cluster, self._site, self._params, self._stable = cluster, cluster.site, params, stable
        self._domains = dict(domains)
        self.numbering = Numbering(0, ())
        # The sizes of the adopted file.
        self._adopted_sizes: Sequence[int] = ()
        # The sizes that domains are cut to. Empty for one block a domain.
        self._cut_sizes: Sequence[int] = ()
        self._base = 0
        # The slots that the blocks were put in, position by position, and the domains that go after them.
        self._slots: Sequence[Slot] = ()
        self._last: list[str] = []

    def recall(self, name: str, existing: Callable[[], ExistingFile]) -> None:
        """Take up what is remembered of this topology, or else what the existing file says."""
        site, topology = self._site, self._cluster.topology
        if not (self._stable or site.unattended):
            return
        if (remembered := site.numbering.get(name)) and not remembered.tree:
            self.numbering = remembered
        elif (section := existing().sections.get(name)) and (adopted := numbering_in(section)):
            self.numbering, self._adopted_sizes = adopted, section.sizes
            if site.unattended:
                keepable = partial(existing().keepable, topology=topology, slurm_nodes=site.slurm_nodes)
                self.numbering = replace(adopted, kept=tuple(never_placed(adopted.slots, topology, keepable)))
                if not self._stable and self._is_in_name_order(adopted.slots):
                    self.numbering = replace(self.numbering, order="name")
        if self.numbering.kept:
            kept = keep_blocks(self._domains, self.numbering.kept, topology, site.slurm_nodes)
            self.numbering = replace(self.numbering, kept=kept)

    def _is_in_name_order(self, slots: Sequence[Slot]) -> bool:
        nodes = self._cluster.topology.nodes
        listed = [nodes[host].domain or "" for slot in slots for host in expand(slot.hosts)[:1] if host in nodes]
        return listed == sorted(listed)

    def blocks(self) -> Blocks | None:
        if not self._domains:
            return None
        is_first = not self.numbering.unattended
        self._choose_base()
        blocks = self._named(self._arranged())
        if self._cluster.is_old and self._site.unattended:
            blocks = self._without_short_domains(blocks, is_first=is_first)
        sizes = self._cut_sizes or self._doubling_sizes(blocks)
        blocks = self._padded(blocks, sizes)
        if self._slots:
            self._note_order(blocks, sizes)
        if self._stable or self._site.unattended:
            slots = slots_of(blocks, self._slots, set(self._last), self._site.cache)
            self.numbering = replace(self.numbering, base=sizes[0], slots=slots, unattended=self._site.unattended)
        return self._for_old_slurm(blocks, sizes) if self._cluster.is_old else Blocks(blocks, sizes)

    @cached_property
    def _measured(self) -> Domains:
        """The domains that decide the sizes."""
        own = self._domains
        if self.numbering.kept:
            own = {name: domain for name, domain in own.items() if not domain.is_kept}
        if self._site.machines and self._site.unattended:
            machines = self._cluster.machines
            return own | {name: machines[name] for name in machines if name in own or not self._cluster.is_yaml}
        return own or self._domains

    @cached_property
    def _counts(self) -> list[int]:
        return [len(domain.hosts) for domain in self._measured.values()]

    def _choose_base(self) -> None:
        self._cut_sizes = self._params.block_sizes
        if self._cut_sizes:
            self._base = self._cut_sizes[0]
        elif divided := [domain.sub_domains for domain in self._measured.values() if domain.sub_domains]:
            parts = [len(hosts) for sub_domains in divided for hosts in sub_domains.values()]
            self._base = self._inferred_base(parts, max(parts))
            self._cut_sizes = sub_domain_sizes(self._measured, self._base)
        elif self._site.unattended:
            counts = self._counts
            # A tray with a clique of its own does not set the size of every block.
            self._base = self._inferred_base(racks := [n for n in counts if n > 1] or counts, usual_size(racks))
            self._choose_whole_domains()

    def _inferred_base(self, counts: Collection[int], fresh: int) -> int:
        before = self.numbering
        if not self._site.unattended:
            return fresh
        if before.unattended:
            return next_base(counts, fresh, before.base)
        # An earlier file's base may be too low, but it knows how large a rack is when all have lost a node.
        is_real = any(count(slot.hosts) >= before.base for slot in before.slots)
        return max(fresh, next_base(counts, fresh, before.base)) if is_real else fresh

    def _choose_whole_domains(self) -> None:
        domains, measured = self._domains, self._measured
        if self._site.machines and not self._cluster.is_old:
            domains = {name: Domain((), domain.path) for name, domain in measured.items()} | domains
        if 1 in self._counts and max(self._counts) > 1:
            singles = {name for name, domain in measured.items() if len(domain.hosts) == 1 and not domain.is_kept}
            domains = {name: domain for name, domain in domains.items() if name not in singles} or domains
        self._domains = domains

    def _small_domains(self) -> set[str]:
        """Those of under half the base. No larger block gains by them, so they must not come between full ones."""
        if not self._site.unattended or (self.numbering.order == "name" and self._cut_sizes and not self._stable):
            return set()
        if min(self._counts) * 2 >= self._base and not self.numbering.kept:
            return set()
        measured, half = self._domains | dict(self._measured), self._base / 2
        small = {name for name in self._domains if len(measured[name].hosts) < half}
        return small if len(small) < len(self._domains) else set()

    def _arranged(self) -> list[Block]:
        before, small = self.numbering, self._small_domains()
        # Blocks that were cut for another base size are other blocks.
        is_recut = self._cut_sizes and before.base not in (0, self._base)
        if self._stable and before.slots and not is_recut and before.order != "unknown":
            self.numbering = replace(before, order="")
            return self._rearranged(small)
        blocks = self._fresh_blocks(small)
        if self._site.unattended and self._stable:
            is_blind = FABRIC in self._cluster.topology.unknown.providers
            self.numbering = replace(before, order="unknown" if is_blind else "")
            return named_after(blocks, before.slots) if before.slots else blocks
        kept = [Slot(block.name, hosts=block.hosts) for block in before.kept]
        return named_after(blocks, kept) if kept else blocks

    def _fresh_blocks(self, small: Collection[str] = ()) -> list[Block]:
        cluster, domains, sizes = self._cluster, self._domains, self._cut_sizes
        by_name = sorted(domains)
        by_fabric = self._stable or (self._site.unattended and self.numbering.order != "name")
        order = sorted(domains, key=cluster.fabric_order) if by_fabric or not sizes else by_name
        self._last = [name for name in order if name in small]
        order = [name for name in order if name not in small]
        if sizes:
            blocks = fixed_size_blocks({name: domains[name] for name in order}, sizes)
            while self._last and not blocks[-1].domain:
                blocks.pop()
            blocks += map(self._whole, self._last)
            return [replace(block, name=cluster.numbered(number)) for number, block in enumerate(blocks, 1)]
        order += self._last
        numbers = {name: number for number, name in enumerate(order if cluster.is_yaml else by_name, 1)}
        return [self._whole(name, cluster.numbered(numbers[name])) for name in order]

    def _whole(self, domain: str, name: str = "") -> Block:
        return Block(name, self._domains[domain].hosts, domain, domain)

    def _rearranged(self, small: set[str]) -> list[Block]:
        slots = self._corrected_slots(small)
        # A small domain keeps its name and its turn, but gives up its position to whatever comes.
        names = {slot.domain: slot.name for slot in slots if slot.state == "last"}
        keeps_name = self._site.dynamic_nodes
        if names:
            slots = [
                Slot(slot.name if keeps_name and slot.domain not in small else "", state="vacant")
                if slot.state == "last"
                else slot
                for slot in slots
            ]
        self._slots, rest = slots, without(self._domains, small.intersection(names))
        blocks = refilled(rest, slots, self._base if self._cut_sizes else None) if rest else None
        if blocks is None:
            rearrangement = Rearrangement(self._fresh_blocks(), slots, self._domains, self._cut_sizes)
            blocks, self._slots = rearrangement.blocks(small, self._site.slurm_nodes), rearrangement.slots
        self._last = []
        if not (small or names):
            return blocks
        # A domain that has grown out of the last place takes its name along.
        taken = {block.name for block in blocks}
        for position, block in enumerate(blocks):
            if block.nodes and (name := names.get(block.domain)) and name not in taken and not keeps_name:
                blocks[position] = replace(block, name=name)
                taken.add(name)
        waiting = small.difference(block.domain for block in blocks)
        self._last = [name for name in names if name in waiting]
        self._last += sorted(waiting - names.keys(), key=self._cluster.fabric_order) if waiting - names.keys() else []
        end = self._used_length(blocks)
        spare = [block for block in blocks[end:] if block.name] if keeps_name else []
        last = [
            self._whole(domain, "" if names.get(domain) in taken else names.get(domain, "")) for domain in self._last
        ]
        return [*blocks[:end], *last, *spare]

    def _corrected_slots(self, small: set[str]) -> Sequence[Slot]:
        """An earlier file may have stray trays among its racks, where they part blocks that belong together."""
        before, nodes = self.numbering, self._cluster.topology.nodes
        if before.unattended or not self._site.unattended:
            return before.slots
        is_resized = not self._cut_sizes and before.base not in (0, self._base)
        slots: list[Slot] = []
        is_at_end = True
        for slot in reversed(before.slots):
            hosts = expand(slot.hosts)
            owners = {(nodes[host].domain or "") if host in nodes else "" for host in hosts}
            owner = min(owners) if len(owners) == 1 else ""
            is_stray = bool(owner) and (owner in small or owner not in self._domains)
            is_at_end &= is_stray or not hosts
            slots.append(replace(slot, domain=owner, state="last") if is_stray and (is_resized or is_at_end) else slot)
        slots.reverse()
        return sorted(slots, key=lambda slot: slot.state == "last") if is_resized else slots

    def _used_length(self, blocks: Sequence[Block]) -> int:
        """How many blocks there are before the padding. A block whose domain may come back is no padding."""
        end = len(blocks)
        while end and not blocks[end - 1].domain and not (end <= len(self._slots) and self._slots[end - 1].domain):
            end -= 1
        return end

    def _named(self, blocks: list[Block]) -> list[Block]:
        numbered, block_name = self._cluster.numbered, self._params.block_name
        blocks = name_the_rest(blocks, numbered)
        if not block_name:
            return blocks
        if self._site.unattended:
            blocks, unnamed = block_name.rename_leniently(blocks, self._site.cache)
            if unnamed:
                self._cluster.remarks.warnings.append(
                    f"blockName gives these nodes no name, or not that of their block: {some(unnamed)}; "
                    "they are listed all the same"
                )
            return name_the_rest(blocks, numbered)
        blocks = block_name.rename(blocks)
        blocks = name_the_rest(blocks, numbered) if self._slots else blocks
        if (commonest := Counter(block.name for block in blocks).most_common(1)[0])[1] > 1:
            raise InputError(f"blockName: two blocks would both be called {commonest[0]}; each needs its own name")
        return blocks

    def _without_short_domains(self, blocks: list[Block], *, is_first: bool) -> list[Block]:
        site, remarks = self._site, self._cluster.remarks
        is_free = is_first or self._params.block_sizes
        floor = self._base if is_free else min(self._base, self.numbering.lowered_base or self.numbering.base)
        by_group = {(slot.domain, slot.group): slot for slot in self.numbering.slots if slot.group}
        slots = self._slots or [by_group.get((block.domain, block.group), Slot("")) for block in blocks]
        topology = self._cluster.topology
        known = site.slurm_nodes or {*topology.nodes, *topology.unplaced}
        blocks = with_former_members(blocks, slots, floor, known, site, remarks)
        if not is_first:
            blocks = without_short_domains(blocks, floor, site, remarks)
        if not self._cut_sizes:
            self._base = min(self._base, *(len(block.nodes) for block in blocks if block.nodes))
        return blocks

    def _doubling_sizes(self, blocks: Sequence[Block]) -> list[int]:
        base = self._base or min(len(block.nodes) for block in blocks if block.nodes)
        if self._cluster.is_old:
            return doubling_sizes(base, sum(bool(block.nodes) for block in blocks))
        sizes = doubling_sizes(base, self._used_length(blocks) if self._site.unattended else len(blocks))
        omitted = self.numbering.omitted_sizes if self.numbering.base == base else ()
        if self._site.unattended and base in self._adopted_sizes[:1]:
            omitted = tuple(size for size in refusing_sizes(blocks, sizes) if size not in self._adopted_sizes)
        self.numbering = replace(self.numbering, omitted_sizes=omitted)
        return [size for size in sizes if size not in omitted]

    def _padded(self, blocks: list[Block], sizes: Sequence[int]) -> list[Block]:
        """Slurm refuses a job that needs the blocks after the last whole one of the top size."""
        if not (self._cut_sizes or self._site.unattended):
            return blocks
        padding = [Block()] * (-len(blocks) % (sizes[-1] // sizes[0]))
        return name_the_rest(blocks + padding, self._cluster.numbered) if padding else blocks

    def _note_order(self, blocks: Sequence[Block], sizes: Sequence[int]) -> None:
        warnings = self._cluster.remarks.warnings
        if self._cut_sizes:
            warnings += note_on_splits(blocks)
        if self._site.unattended:
            machines = without(self._cluster.machines, self._last)
            paths = [domain.path if (domain := machines.get(block.domain)) else () for block in blocks]
            warnings += self._site.cache(note_on_order)(tuple(paths), tuple(sizes))

    def _for_old_slurm(self, blocks: list[Block], sizes: Sequence[int]) -> Blocks:
        shape = Blocks([block for block in blocks if block.nodes], sizes)
        if self._cut_sizes:
            is_explicit = bool(self._params.block_sizes)
            shape, warnings = without_short_blocks(
                Blocks(blocks, sizes), self._site.version, explicit_sizes=is_explicit
            )
            self._cluster.remarks.warnings.extend(warnings)
        if self._site.unattended:
            self.numbering = replace(self.numbering, lowered_base=shape.sizes[0] if shape.sizes[0] < sizes[0] else 0)
            return Blocks(shape.blocks, [*shape.sizes, *covering_size(shape.sizes, len(shape.blocks))])
        return shape
