"""Compares what slurmctld holds with what was written, and finds what in Slurm's own settings defeats a topology."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from pipeline.formats.slurm_topology import Section, Unit, default_of
from pipeline.model.hostlist import compress, expand
from pipeline.model.topology import Topology
from pipeline.model.workload import Partition
from pipeline.text import some
from stages.sink.slurm.controller import Nodes
from stages.sink.slurm.names import MAX_LONG_NAME_LENGTH, is_safe
from stages.sink.slurm.previous import is_excluded
from stages.sink.slurm.trials import nodes_in, section_for


class Difference(Struct, frozen=True):
    # The topologies whose switches, blocks or sizes are others.
    reshaped: tuple[str, ...] = ()
    # The nodes that are in another leaf or block of the rest.
    moved: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.reshaped or self.moved)

    def __str__(self) -> str:
        parts = [f"other switches, blocks or sizes in topology {some(self.reshaped)}"] if self.reshaped else []
        return " and ".join(parts + [f"{_names(self.moved)} in another place"] * bool(self.moved))


def as_held(sections: Sequence[Section], own: Container[str], held: Mapping[str, Section]) -> list[Section]:
    """The file's topologies, with others' as slurmctld has them."""
    others = {name: one for name, one in held.items() if name not in own and (one.switches or one.blocks)}
    return [
        replace(one, switches=shown.switches, blocks=shown.blocks) if (shown := others.get(one.name)) else one
        for one in sections
    ]


def difference(
    sections: Sequence[Section], own: Container[str], held: Mapping[str, Section], known: Container[str] | None
) -> Difference:
    """Slurm drops the nodes that it does not know, so only the `known` ones count."""
    reshaped, moved, default = [], set[str](), default_of(sections).name
    if "" in held and _units(held[""]) != _units(held.get(default, Section(default))):
        reshaped.append(default)
    for section in sections:
        if section.name not in own or not (shown := held.get(section.name)):
            continue
        if _units(section) != _units(shown) or (shown.sizes and shown.sizes != _sizes_in_use(section)):
            reshaped.append(section.name)
            continue
        lists = {unit.name: unit.nodes for unit in (*shown.switches, *shown.blocks)}
        for unit in (*section.switches, *section.blocks):
            if unit.nodes != lists[unit.name]:
                moved |= set(expand(unit.nodes or "")) ^ set(expand(lists[unit.name] or ""))
    return Difference(tuple(reshaped), frozenset(host for host in moved if known is None or host in known))


def shapes(sections: Sequence[Section]) -> list[object]:
    """All that a file tells Slurm, apart from where each node is."""
    return [(one.name, one.cluster_default, one.flat, one.sizes, _units(one)) for one in sections]


def _units(section: Section) -> tuple[dict[str, set[str]], list[str]]:
    switches = {unit.name: set(expand(unit.children or "")) for unit in section.switches}
    return switches, [unit.name for unit in section.blocks]


def _sizes_in_use(section: Section) -> list[int]:
    """Slurm has no use for any after the first that holds all blocks."""
    sizes, whole = section.sizes, len(section.blocks) * min(section.sizes, default=0)
    return sizes[: sum(size < whole for size in sizes) + 1]


def live_moves(sections: Sequence[Section], moved: Collection[str]) -> dict[str, list[str]] | None:
    """The nodes for each value of `Topology=`. `None` if such a value cannot say where one of them is."""
    places: dict[str, dict[str, str]] = {host: {} for host in moved}
    for section in sections:
        if not places.keys().isdisjoint(expand(section.others)):
            return None
        for unit in (*section.switches, *section.blocks):
            for host in _among(unit, places):
                # A node leaves every topology that is not named, and can be given only one place in each.
                if section.name in places[host] or not is_safe(unit.name, MAX_LONG_NAME_LENGTH):
                    return None
                places[host][section.name] = unit.name
    moves: defaultdict[str, list[str]] = defaultdict(list)
    for host, units in sorted(places.items()):
        moves[",".join(f"{name}:{unit}" for name, unit in units.items())].append(host)
    return moves


def _among(unit: Unit, hosts: Container[str]) -> list[str]:
    return [host for host in expand(unit.nodes or "") if host in hosts]


def config_faults(
    sections: Sequence[Section],
    own: Container[str],
    partitions: Mapping[str, Partition],
    nodes: Nodes,
    wiring: Topology,
) -> Iterator[tuple[str, str]]:
    """Each with its subject, and with what to add or type."""
    used = {name: section_for(partition, sections) for name, partition in partitions.items()}
    shaped = {one.name: nodes_in(one) for one in sections if one.switches or one.blocks}
    with_gpus, excused = _with_gpus(nodes, wiring), nodes.drained | excused_in(wiring)
    for name, partition in partitions.items():
        section, hosts = used[name], partition.nodes - excused
        if not section or section.other or len(hosts) < 2 or partition.max_nodes == 1:
            continue
        has_gpus = not hosts.isdisjoint(with_gpus)
        if section.name in shaped:
            lacking = hosts.difference(shaped[section.name])
            # The block plugin steps aside for a partition that has none of its nodes, and only GPUs lose by that.
            if lacking and (section.switches or lacking != hosts or has_gpus):
                yield name, _lacks(name, section, lacking, is_flat=bool(section.blocks) and lacking == hosts)
        elif has_gpus:
            yield name, _is_flat(name, section, hosts, shaped)
    in_use = {section.name for section in used.values() if section}
    yield from (
        _unused(name, hosts, partitions) for name, hosts in shaped.items() if name in own and name not in in_use
    )


def _with_gpus(nodes: Nodes, wiring: Topology) -> frozenset[str]:
    return nodes.with_gpus.union(*(hosts for place, hosts in wiring.places.items() if place.domain))


def excused_in(wiring: Topology) -> set[str]:
    """Like a node that takes no jobs, one that is excluded or has a fault of its own is no fault of the settings."""
    excluded = {host for host in wiring.corrections if is_excluded(host, wiring)}
    return excluded.union(*(problem.nodes for problem in wiring.problems if problem.severity == "fault"))


def _unused(topology: str, hosts: set[str], partitions: Mapping[str, Partition]) -> tuple[str, str]:
    likeliest = max(partitions, key=lambda name: _likeness(partitions[name].nodes, hosts), default="NAME")
    advice = f"add Topology={topology} to partition {likeliest} in slurm.conf, and run scontrol reconfigure"
    return topology, f"no partition uses topology {topology}; {advice}"


def _is_flat(partition: str, section: Section, hosts: Collection[str], shaped: Mapping[str, set[str]]) -> str:
    best = max(shaped, key=lambda name: len(shaped[name].intersection(hosts)), default="NAME")
    return (
        f"partition {partition} has GPUs, but its topology {section.name} is flat, so its jobs are placed "
        f"anywhere; add Topology={best} to it in slurm.conf, and run scontrol reconfigure"
    )


def _lacks(partition: str, section: Section, lacking: Collection[str], *, is_flat: bool) -> str:
    effect = "its jobs are placed anywhere" if is_flat else "its jobs cannot use them"
    advice = (
        "drain them, or give them a partition of their own, with Topology= naming a tree in topology.yaml"
        if section.blocks
        else f"add Topology={section.name} to the partition in slurm.conf, or add them to that topology's nodes"
    )
    return f"partition {partition} has {_names(lacking)}, which topology {section.name} lacks, so {effect}; {advice}"


def _likeness(one: frozenset[str], other: set[str]) -> float:
    return len(one & other) / (len(one | other) or 1)


def _names(hosts: Collection[str]) -> str:
    return listed if len(listed := compress(hosts)) <= 200 else some(sorted(hosts))
