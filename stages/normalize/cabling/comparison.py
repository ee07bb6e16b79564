"""The problems that one scan shows by itself, when each device is compared with those like it."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.model.cabled_fabric import CabledFabric
from pipeline.model.cabling import HostCable
from pipeline.model.host_names import family_of
from pipeline.model.problems import Cable, End, Problem, Severity
from pipeline.text import counted, one_line, quoted, some
from stages.normalize.cabling.host_links import KindCheck, adapter_of, fewer_links_note, rails_by_plane
from stages.normalize.cabling.likeness import commonest, middle, named, natural, ports_in_use
from stages.normalize.cabling.planes import levels_of
from stages.normalize.cabling.slow_links import slow_links
from stages.normalize.cabling.units import Unit, service_leaves, units_of
from stages.normalize.cabling.uplinks import UplinkCheck
from stages.normalize.tiers.graph import inverted

# The kinds that say that something is not there, which a partial scan cannot prove.
ABSENCES = frozenset({"missing-rail", "missing-leaf", "missing-uplink", "thin-uplink", "plan-missing"})


def compare_devices(fabric: CabledFabric, rate: str = "") -> list[Problem]:
    """`rate` is what the site wants of the compute fabric's host links."""
    apart, units = list[Unit](), list[Unit]()
    for unit in units_of(fabric):
        (apart if unit.id in fabric.stand_ins or fabric.subnet[unit.id] in fabric.second else units).append(unit)
    service = service_leaves(fabric, units)
    levels = levels_of(fabric, service)
    planes = levels[0].planes if levels else ()
    rails = rails_by_plane(fabric, units, {s: index for index, plane in enumerate(planes) for s in plane.switches})
    problems = [problem for unit in apart for problem in _off_the_leaves(fabric, unit, {one.family for one in units})]
    owners: dict[HostCable, str] = {}
    for unit in units:
        for index, nodes in enumerate(unit.kinds):
            problems += KindCheck(fabric, unit, nodes, {} if index else rails.get(unit.id, {}), owners).problems()
        if fewer := [node for node in unit.service_hosts if len(fabric.node_cables[node]) < unit.rails]:
            problems.append(fewer_links_note(fabric, fewer, unit.rails))
    problems += _missing_leaves(fabric, [unit for unit in units if unit.kinds])
    problems += _unnamed(fabric, owners)
    problems += (problem for level in levels for problem in UplinkCheck(level).problems())
    return [*problems, *slow_links(fabric, units, service, rate), *_separate_fabrics(fabric, units)]


def _off_the_leaves(fabric: CabledFabric, unit: Unit, compute_families: set[str]) -> Iterator[Problem]:
    """Such a place is a fault only for a node that is named like those on the leaves."""
    members = sorted([*unit.service_hosts, *(node for kind in unit.kinds for node in kind)])
    for is_compute, nodes in inverted({node: family_of(node) in compute_families for node in members}).items():
        cables = [cable for node in nodes for cable in sorted(fabric.node_cables[node], key=lambda one: one.switch)]
        switches = tuple(sorted({cable.switch for cable in cables}))
        if unit.id in fabric.stand_ins:
            kind = "node-on-spine"
            message = (
                f"{some(nodes)}: cabled to the spine {named(fabric, switches)} and to no leaf, so placed in a "
                "separate group. Check whether this is a service host that the list of nodes should leave out"
            )
        else:
            kind = "second-fabric-only"
            message = (
                f"{some(nodes)}: cabled only to {named(fabric, switches)}, a second fabric such as one for storage, so "
                "placed under a separate root. Check the links to the compute fabric, or leave storage servers out of "
                "the list of nodes"
            )
        severity: Severity = "fault" if is_compute else "note"
        yield Problem(kind, message, tuple(nodes), switches, severity, tuple(map(fabric.shown, cables)))


def _missing_leaves(fabric: CabledFabric, units: Sequence[Unit]) -> Iterator[Problem]:
    leaves = {leaf for unit in units for leaf in unit.leaves}
    # A leaf whose adapters all lack a name is in no unit, though it is there.
    nameless = sum(switch not in leaves and not fabric.cabling.hosts.get(switch) for switch in fabric.cabling.unnamed)
    alike: dict[tuple[str, str], list[Unit]] = {}
    for unit in units:
        alike.setdefault((fabric.roots[unit.id], unit.series), []).append(unit)
    for siblings in alike.values():
        rails = middle(unit.rails for unit in siblings)
        count = middle(len(unit.leaves) for unit in siblings)
        for unit in siblings:
            # Half as many or fewer is another kind of node, unless there is more to go by.
            is_most = rails / 2 < unit.rails or (rails == 2 and _has_lost_one_of_two(fabric, unit, siblings))
            if is_most and unit.rails < rails and len(unit.leaves) < count and _lacks_links(fabric, unit, siblings):
                nodes = tuple(sorted(unit.kinds[0]))
                message = (
                    f"{some(nodes)}: {unit.rails} links each, to {named(fabric, unit.leaves)}, where the nodes of "
                    f"other groups have {rails}. Check whether a leaf of this group is down or cut off"
                )
                yield Problem(
                    "missing-leaf",
                    message,
                    nodes,
                    unit.leaves,
                    "note" if nameless > 0 else "fault",
                    tuple(_lost_cables(fabric, unit, siblings)),
                )
                nameless -= 1


def _has_lost_one_of_two(fabric: CabledFabric, unit: Unit, siblings: Sequence[Unit]) -> bool:
    """Its link is like one of theirs, and either it is the second, or their spines have a gap where a leaf was."""
    whole = [other for other in siblings if other.rails == 2]
    if unit.rails != 1 or len(whole) < 2:
        return False

    def links(one: Unit) -> list[tuple[object, ...]]:
        builds = (fabric.node_cables[node] for node in one.kinds[0])
        return sorted(commonest(tuple((adapter_of(c), c.rate) for c in cables) for cables in builds) or (), key=natural)

    own, theirs = links(unit)[0], links(whole[0])
    spines = {spine for other in whole for leaf in other.leaves for spine in fabric.trunks[leaf]}
    return own in theirs and (own != theirs[0] or any(_has_gap(fabric, spine) for spine in spines))


def _has_gap(fabric: CabledFabric, spine: str) -> bool:
    trunks = (trunk for peer, trunks in fabric.trunks[spine].items() if not fabric.levels[peer] for trunk in trunks)
    highest = max((trunk.port for trunk in trunks if isinstance(trunk.port, int)), default=0)
    return not ports_in_use(fabric, spine).issuperset(range(1, highest))


def _lost_cables(fabric: CabledFabric, unit: Unit, siblings: Sequence[Unit]) -> Iterator[Cable]:
    """The adapters that the other groups have. A node mostly has the same port on each of its leaves."""
    whole = next(other for other in siblings if other.rails > unit.rails)
    builds = (frozenset(map(adapter_of, fabric.node_cables[node])) for node in whole.kinds[0])
    usual = commonest(builds) or frozenset()
    for node in sorted(unit.kinds[0]):
        cables = fabric.node_cables[node]
        leaf = End("", None, commonest(cable.port for cable in cables))
        for adapter, port in sorted(usual.difference(map(adapter_of, cables)), key=natural)[: whole.rails - unit.rails]:
            yield Cable((End(node, adapter or None, port), leaf), state="missing")


def _lacks_links(fabric: CabledFabric, unit: Unit, siblings: Sequence[Unit]) -> bool:
    """A leaf with several stray cables can fall to another group. Its nodes then still have all their links."""

    def links(one: Unit) -> int:
        return middle(len(fabric.node_cables[node]) for node in one.kinds[0])

    return links(unit) < middle(map(links, siblings[:32]))


def _unnamed(fabric: CabledFabric, owners: Mapping[HostCable, str]) -> Iterator[Problem]:
    """It is a fault where a node's adapter is among them, as placing that node then rests on fewer links."""
    unit_of = {switch: unit for unit, switches in fabric.tiers[0].switches.items() for switch in switches}
    for switches in inverted({s: unit_of.get(s, s) for s, found in fabric.cabling.unnamed.items() if found}).values():
        cables = [cable for switch in switches for cable in fabric.host_cables.get(switch, ()) if not cable.host]
        cables.sort(key=lambda cable: (cable not in owners, natural(fabric.shown(cable).ends[1])))
        adapters = [
            f"{fabric.shown(cable).ends[0].device}{f' {quoted(cable.adapter)}' if cable.guid else ''} at "
            f"{fabric.shown(cable).ends[1]}{f' (probably {owners[cable]})' if cable in owners else ''}"
            for cable in cables
        ]
        message = (
            f"no host name on {counted(len(cables), 'adapter')}: {some(adapters, 3)}. "
            "Check that those hosts have their names set and run rdma-ndd, or list the adapters in a nodeNameMap"
        )
        severity: Severity = "note" if owners.keys().isdisjoint(cables) else "fault"
        yield Problem(
            "unnamed-adapter", one_line(message), (), tuple(switches), severity, tuple(map(fabric.shown, cables))
        )


def _separate_fabrics(fabric: CabledFabric, units: Sequence[Unit]) -> Iterator[Problem]:
    first = {fabric.roots[unit.id]: unit.leaves[0] for unit in reversed(units)}
    if len(first) > 1:
        message = (
            f"the nodes are on {len(first)} fabrics that no cable joins, those of {named(fabric, first.values())}. "
            "A job cannot span them"
        )
        yield Problem("separate-fabrics", message, severity="note")
