"""The topology that a rollback publishes. Pure."""

from msgspec.structs import replace

from pipeline.mappings import only
from pipeline.model.roster import Roster
from pipeline.model.topology import Topology
from stages.diff.forest import Forest


def rolled_back(earlier: Topology, present: Topology, roster: Roster | None) -> Topology:
    """`earlier`, except for the nodes that have come, gone or become another machine since."""
    then = earlier.roster.machines if earlier.roster else {}
    now = (roster or present.roster or Roster()).machines

    def is_same_machine(name: str) -> bool:
        if roster and name not in roster.machines:
            return False
        today = present.nodes.get(name) or present.unplaced.get(name)
        has_other_id = today and today.instance not in ("", earlier.nodes[name].instance)
        return not has_other_id and (not then.get(name) or not now.get(name) or then[name] == now[name])

    nodes = {name: node for name, node in earlier.nodes.items() if is_same_machine(name)}
    forest = Forest(node.path for node in nodes.values())
    later = sorted(present.nodes.keys() - nodes.keys())
    nodes |= {name: replace(present.nodes[name], path=forest.graft(present.nodes[name].path)) for name in later}
    switches = {switch for node in nodes.values() for switch in node.path}
    return Topology(
        nodes,
        {name: node for name, node in present.unplaced.items() if name not in nodes},
        only({**present.switch_names, **earlier.switch_names}, sorted(switches)),
        earlier.no_topology,
        present.requested,
        only({**present.groups, **earlier.groups}, sorted(switches)),
        present.links,
        present.problems,
        present.descriptions,
        roster=roster or present.roster,
        cabled=present.cabled,
    )
