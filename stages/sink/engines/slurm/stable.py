"""`stableBlocks`: lays blocks out so that those of the last file keep their name and position."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from pipeline.errors import InputError
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Node
from pipeline.reading.encoding import decode_text
from pipeline.reading.slurm_topology import read_sections
from stages.sink.engines.slurm.blocks import cut
from stages.sink.engines.slurm.layout import Block
from stages.sink.engines.slurm.names import MAX_LONG_NAME_LENGTH, is_safe
from stages.sink.engines.slurm.vacancies import Vacancies

# A domain, and one of its sub-domains or else the domain again.
Group = tuple[str, str]


class Slot(Struct, frozen=True, array_like=True, gc=False):
    """A position in the file, and who last had it."""

    name: str
    domain: str = ""
    group: str = ""
    hosts: str = ""


class Numbering(Struct, frozen=True):
    # The base size that the slots were cut for, or 0 if that is not known.
    base: int
    slots: tuple[Slot, ...]


def numbering_in(content: bytes, *, is_yaml: bool) -> dict[str, Numbering]:
    """The blocks of an existing file, by topology. Raises `InputError`."""
    found = {}
    for section in read_sections(decode_text(content, "the file", errors="replace"), is_yaml=is_yaml):
        slots = tuple(
            Slot(unit.name, "", section.notes.get(unit.name, ""), compress(expand(unit.nodes or "")))
            for unit in section.blocks
        )
        if len({slot.name for slot in slots if is_safe(slot.name, MAX_LONG_NAME_LENGTH)}) < len(slots):
            raise InputError("a block's name is used twice, or is not one plain word")
        if slots:
            found[section.name] = Numbering(section.sizes[0] if section.sizes else 0, slots)
    return found


def numbering_of(blocks: Sequence[Block], base: int, before: Numbering | None) -> Numbering:
    """An emptied block remembers who had it, so that they get it back."""
    slots = []
    for position, block in enumerate(blocks):
        old = before.slots[position] if before and position < len(before.slots) else None
        if not block.nodes and old and block.domain in ("", old.domain):
            slots.append(replace(old, name=block.name))
        else:
            slots.append(Slot(block.name, block.domain, block.group, compress(block.nodes)))
    return Numbering(base, tuple(slots))


def name_the_rest(blocks: Sequence[Block], numbered: Callable[[int], str]) -> list[Block]:
    """Name the blocks that have no name, or are empty and have lost theirs to a block with nodes."""
    in_use, taken = {block.name for block in blocks if block.nodes}, {block.name for block in blocks}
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


class Rearrangement:
    """Puts the blocks of a `fresh` layout in the places that they had `before`. New places have no name yet.

    `sizes` is empty for one block a domain, whatever its size. `fresh` lists the domains in the fabric's order.
    """

    def __init__(
        self, fresh: Sequence[Block], before: Numbering, nodes: Mapping[str, Node], sizes: Sequence[int]
    ) -> None:
        self._slots, self._sizes = before.slots, sizes
        self._capacity = sizes[0] if sizes else len(nodes)
        self._top_width = sizes[-1] // sizes[0] if sizes else 1
        self._fresh: defaultdict[str, list[Block]] = defaultdict(list)
        self._groups: defaultdict[Group, list[str]] = defaultdict(list)
        for block in fresh:
            if block.domain:
                self._fresh[block.domain].append(block)
            if block.nodes:
                self._groups[block.domain, block.group] += block.nodes
        self._paths = {domain: nodes[min(run[0].nodes)].path for domain, run in self._fresh.items()}
        self._hosts = [expand(slot.hosts) for slot in self._slots]
        self._blocks = [Block(slot.name) for slot in self._slots]

    def blocks(self) -> list[Block]:
        owned = self._owners()
        homeless: defaultdict[str, list[Block]] = defaultdict(list)
        for group in self._groups:
            homeless[group[0]] += self._refill(group, owned.get(group, []))
        held = self._held_positions()
        runs = {
            domain: self._use_fillers(blocks, held[domain]) if domain in held else self._fresh[domain]
            for domain, blocks in homeless.items()
        }
        self._place({domain: run for domain, run in runs.items() if run}, held)
        return self._blocks + [Block()] * (-len(self._blocks) % self._top_width)

    def _owners(self) -> dict[Group, list[int]]:
        """A slot stays with its group. If that is gone, it goes with its hosts: a clique can get a new ID."""
        labels = Counter(label for _, label in self._groups)
        by_label = {group[1]: group for group in self._groups if labels[group[1]] == 1}
        owned: dict[Group, list[int]] = {}
        orphans = []
        for position, slot in enumerate(self._slots):
            group = (slot.domain, slot.group) if slot.domain else by_label.get(slot.group)
            if group and group in self._groups:
                owned.setdefault(group, []).append(position)
            else:
                orphans.append(position)
        unowned = {host: group for group, hosts in self._groups.items() if group not in owned for host in hosts}
        for _, position, group in sorted(self._votes(orphans, unowned)):
            owned.setdefault(group, []).append(position)
        return {group: sorted(positions) if self._sizes else positions[:1] for group, positions in owned.items()}

    def _votes(self, positions: Sequence[int], groups: Mapping[str, Group]) -> Iterator[tuple[int, int, Group]]:
        for position in positions:
            votes = Counter(groups[host] for host in self._hosts[position] if host in groups)
            for group, hosts in votes.most_common(1):
                yield -hosts, position, group

    def _refill(self, group: Group, positions: Sequence[int]) -> list[Block]:
        """Hosts stay in their block, and newcomers fill the fullest first. Returns blocks for those left over."""
        waiting = set(self._groups[group])
        members = {}
        for position in positions:
            members[position] = [host for host in self._hosts[position] if host in waiting][: self._capacity]
            waiting.difference_update(members[position])
        queue = sorted(waiting, reverse=True)
        for position, hosts in sorted(members.items(), key=lambda item: -len(item[1])):
            while queue and len(hosts) < self._capacity:
                hosts.append(queue.pop())
            self._put(position, Block("", hosts, group[0], group[1] if hosts else ""))
        return cut(*group, queue, self._capacity)

    def _held_positions(self) -> dict[str, list[int]]:
        """The positions of each domain that stays: its blocks, its fillers, and gaps within the width it needs."""
        starts: dict[str, int] = {}
        held: defaultdict[str, list[int]] = defaultdict(list)
        domain = ""
        for position, (slot, block) in enumerate(zip(self._slots, self._blocks, strict=True)):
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
        empty.sort(key=lambda position: bool(self._slots[position].hosts))
        for position, block in zip(empty, blocks, strict=False):
            self._put(position, block)
        return list(blocks[len(empty) :])

    def _place(self, runs: Mapping[str, Sequence[Block]], held: Mapping[str, Sequence[int]]) -> None:
        in_use = {position: self._paths[domain] for domain, positions in held.items() for position in positions}
        paths = [in_use.get(position) for position in range(len(self._blocks))]
        # The fillers at the end were never anyone's.
        while paths and paths[-1] is None and not self._slots[len(paths) - 1].domain:
            paths.pop()
        vacancies = Vacancies(paths)
        for domain in sorted(runs, key=lambda domain: -vacancies.shared_with_last(self._paths[domain])):
            step = min(1 << (len(self._fresh[domain]) - 1).bit_length(), self._top_width)
            run = [*runs[domain], *[Block(domain=domain)] * (-len(runs[domain]) % step)]
            start = vacancies.take(self._paths[domain], (len(run), step))
            self._blocks += [Block()] * (start + len(run) - len(self._blocks))
            for position, block in enumerate(run, start):
                self._put(position, block)

    def _put(self, position: int, block: Block) -> None:
        self._blocks[position] = replace(block, name=self._blocks[position].name)
