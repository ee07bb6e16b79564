"""`stableBlocks`: lays blocks out so that those of the last file keep their name and position."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from pipeline.model.hostlist import compress, expand
from stages.sink.slurm.blocks import cut, groups_of
from stages.sink.slurm.cache import RenderCache
from stages.sink.slurm.domains import Domains
from stages.sink.slurm.layout import Block, Hosts
from stages.sink.slurm.numbering import Slot
from stages.sink.slurm.vacancies import Vacancies

# A domain, and one of its sub-domains or else the domain again.
Group = tuple[str, str]


def slots_of(
    blocks: Sequence[Block], before: Sequence[Slot], last: Container[str], cache: RenderCache
) -> tuple[Slot, ...]:
    """An emptied block remembers who had it, so that they get it back."""
    slots = cache.map(_slot_of, blocks)
    for position, block in enumerate(blocks):
        if block.domain in last:
            slots[position] = replace(slots[position], state="last")
        elif not block.nodes and position < len(before) and block.domain in ("", before[position].domain):
            old = before[position]
            slots[position] = replace(old, name=block.name, state="" if block.group else "vacant")
    return tuple(slots)


def _slot_of(block: Block) -> Slot:
    return Slot(block.name, block.domain, block.group, compress(block.nodes), "" if block.group else "vacant")


def name_the_rest(blocks: Sequence[Block], numbered: Callable[[int], str]) -> list[Block]:
    """Name the blocks that have no name, or are empty and have lost theirs to a block with nodes."""
    taken = {block.name for block in blocks}
    if len(taken) == len(blocks) and "" not in taken:
        return list(blocks)
    in_use = {block.name for block in blocks if block.nodes}
    spare = map(numbered, count(len(blocks) + 1))
    named = []
    for number, block in enumerate(blocks, 1):
        if not block.name or (not block.nodes and block.name in in_use):
            name = numbered(number)
            while name in taken:
                name = next(spare)
            taken.add(name)
            block = replace(block, name=name)
        named.append(block)
    return named


def named_after(blocks: Sequence[Block], slots: Sequence[Slot]) -> list[Block]:
    """Each block takes the name of the slot that held most of its hosts. One whose own name is taken has none."""
    positions = {host: position for position, block in enumerate(blocks) for host in block.nodes}
    votes = Counter((positions[host], slot.name) for slot in slots for host in expand(slot.hosts) if host in positions)
    names: dict[int, str] = {}
    taken = {""}
    for (position, name), _ in votes.most_common():
        if position not in names and name not in taken:
            names[position] = name
            taken.add(name)
    return [
        replace(block, name=names.get(position, "" if block.name in taken else block.name))
        for position, block in enumerate(blocks)
    ]


def refilled(domains: Domains, slots: Sequence[Slot], capacity: int | None) -> list[Block] | None:
    """The usual case, made quickly: the same groups as last time, each still in one block. Otherwise `None`."""
    groups: dict[Group, Hosts] = {}
    for name, domain in domains.items():
        if domain.sub_domains:
            groups.update(((name, group), tuple(hosts)) for group, hosts in groups_of(name, domain).items())
        else:
            groups[name, name] = domain.hosts
    if capacity and max(map(len, groups.values())) > capacity:
        return None
    try:
        blocks = [
            Block(slot.name, (), slot.domain if slot.domain in domains else "")
            if slot.state
            else Block(slot.name, groups.pop((slot.domain, slot.group)), slot.domain, slot.group)
            for slot in slots
        ]
    except KeyError:
        return None
    return None if groups else blocks


class Rearrangement:
    """Puts the blocks of a `fresh` layout in the places that they had before. New places have no name yet.

    `sizes` is empty for one block a domain, whatever its size. `fresh` lists the domains in the fabric's order.
    """

    def __init__(self, fresh: Sequence[Block], slots: Sequence[Slot], domains: Domains, sizes: Sequence[int]) -> None:
        self.slots, self._sizes, self._domains = list(slots), sizes, domains
        self._top_width = sizes[-1] // sizes[0] if sizes else 1
        self._fresh: defaultdict[str, list[Block]] = defaultdict(list)
        self._groups: defaultdict[Group, list[str]] = defaultdict(list)
        for block in fresh:
            if block.domain:
                self._fresh[block.domain].append(block)
            if block.group:
                self._groups[block.domain, block.group] += block.nodes
        self._hosts = [expand(slot.hosts) for slot in slots]
        self._blocks = [Block(slot.name) for slot in slots]

    def blocks(self, small: Collection[str], slurm_nodes: Container[str] | None) -> list[Block]:
        """The `small` domains are left out, unless they have a place already."""
        group_of = {host: group for group, hosts in self._groups.items() for host in hosts}
        owned = self._owners(group_of)
        self._forget_moved({position for positions in owned.values() for position in positions}, group_of)
        homeless: defaultdict[str, list[Block]] = defaultdict(list)
        for group in self._groups:
            homeless[group[0]] += self._refill(group, owned.get(group, []))
        held = self._held_positions()
        runs = {
            domain: self._use_fillers(blocks, held[domain]) if domain in held else self._fresh[domain]
            for domain, blocks in homeless.items()
            if domain in held or domain not in small
        }
        awaited = {
            position
            for position, hosts in enumerate(self._hosts)
            if hosts and (slurm_nodes is None or any(host in slurm_nodes for host in hosts))
        }
        self._place({domain: run for domain, run in runs.items() if run}, held, awaited)
        return self._blocks

    def _capacity(self, group: Group) -> int:
        is_cut = self._sizes and not self._domains[group[0]].is_kept
        return self._sizes[0] if is_cut else max(len(self._groups[group]), 1)

    def _owners(self, group_of: Mapping[str, Group]) -> dict[Group, list[int]]:
        """A slot stays with its group, unless most of its hosts have gone to another: a clique can get a new ID."""
        labels = Counter(label for _, label in self._groups)
        by_label = {group[1]: group for group in self._groups if labels[group[1]] == 1}
        named = [(slot.domain, slot.group) if slot.domain else by_label.get(slot.group) for slot in self.slots]
        has_slot = set(named)
        owned: defaultdict[Group, list[int]] = defaultdict(list)
        heirs = set()
        for position, owner in enumerate(named):
            size = len(self._groups.get(owner, ())) if owner else 0
            votes = Counter(group_of[host] for host in self._hosts[position] if host in group_of)
            for group, hosts in votes.most_common(1):
                if hosts > size and (group not in has_slot or hosts * 2 >= len(self._groups[group])):
                    owner = group
                    heirs.add(group)
            if owner and owner in self._groups:
                owned[owner].append(position)
        for group, positions in owned.items():
            if group in heirs or not self._sizes:
                hosts_in = {at: sum(group_of.get(host) == group for host in self._hosts[at]) for at in positions}
                needed = -(-len(self._groups[group]) // self._capacity(group))
                owned[group] = sorted(sorted(positions, key=lambda at: -hosts_in[at])[: max(needed, 1)])
        return owned

    def _forget_moved(self, owned: Container[int], listed: Container[str]) -> None:
        """Nobody will come back to a slot whose hosts are all in other blocks."""
        for position, hosts in enumerate(self._hosts):
            if position not in owned and hosts and all(host in listed for host in hosts):
                self.slots[position], self._hosts[position] = Slot(self.slots[position].name), []

    def _refill(self, group: Group, positions: Sequence[int]) -> list[Block]:
        """Hosts stay in their block, and newcomers fill the fullest first. Returns blocks for those left over."""
        waiting, capacity = set(self._groups[group]), self._capacity(group)
        members = {}
        for position in positions:
            members[position] = [host for host in self._hosts[position] if host in waiting][:capacity]
            waiting.difference_update(members[position])
        queue = sorted(waiting, reverse=True)
        for position, hosts in sorted(members.items(), key=lambda item: -len(item[1])):
            while queue and len(hosts) < capacity:
                hosts.append(queue.pop())
            self._put(position, Block("", tuple(sorted(hosts)), group[0], group[1] if hosts or not self._sizes else ""))
        return cut(*group, queue, capacity)

    def _held_positions(self) -> dict[str, list[int]]:
        """The positions of each domain that stays: its blocks, its fillers, and gaps within the width it needs."""
        starts: dict[str, int] = {}
        held: defaultdict[str, list[int]] = defaultdict(list)
        domain = ""
        for position, (slot, block) in enumerate(zip(self.slots, self._blocks, strict=True)):
            if block.domain or (self._sizes and slot.domain in self._fresh):
                domain = block.domain or slot.domain
            elif not domain or position >= starts[domain] + len(self._fresh[domain]):
                continue
            starts.setdefault(domain, position)
            held[domain].append(position)
        return held

    def _use_fillers(self, blocks: Sequence[Block], positions: Sequence[int]) -> list[Block]:
        """Returns the blocks for which the domain has no empty slot."""
        empty = [position for position in positions if not self._blocks[position].nodes]
        empty.sort(key=lambda position: bool(self.slots[position].hosts))
        for position, block in zip(empty, blocks, strict=False):
            self._put(position, block)
        return list(blocks[len(empty) :])

    def _place(self, runs: Mapping[str, Sequence[Block]], held: Mapping[str, Sequence[int]], awaited: set[int]) -> None:
        domains = self._domains
        in_use = {position: domains[domain].path for domain, positions in held.items() for position in positions}
        paths = [in_use.get(position) for position in range(len(self._blocks))]
        # The fillers at the end were never anyone's.
        while paths and paths[-1] is None and not self.slots[len(paths) - 1].domain:
            paths.pop()
        vacancies = Vacancies(paths, awaited)
        for domain in sorted(runs, key=lambda domain: -vacancies.shared_with_last(domains[domain].path)):
            step = min(1 << (len(self._fresh[domain]) - 1).bit_length(), self._top_width)
            run = [*runs[domain], *[Block(domain=domain)] * (-len(runs[domain]) % step)]
            start = vacancies.take(domains[domain].path, (len(run), step))
            self._blocks += [Block()] * (start + len(run) - len(self._blocks))
            for position, block in enumerate(run, start):
                self._put(position, block)

    def _put(self, position: int, block: Block) -> None:
        self._blocks[position] = replace(block, name=self._blocks[position].name)
