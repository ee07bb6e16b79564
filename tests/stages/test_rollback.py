from pipeline.model.roster import Roster
from pipeline.model.topology import Node, Topology
from stages.diff.rollback import rolled_back


def topology(machines, **paths):
    nodes = {
        name: Node("i-2" if "new_id" in path else "i-1", "", tuple(path.split()[:2])) for name, path in paths.items()
    }
    return Topology(nodes, roster=Roster(machines))


def test_nodes_that_came_later_or_are_other_machines_stay_where_they_are():
    then = dict.fromkeys(["same", "gone", "new_uid", "new_id"], "old")
    now = {"same": "old", "new_uid": "new", "new_id": "old", "later": "new"}
    earlier = topology(then, same="l1 s1", gone="l1 s1", new_uid="l1 s1", new_id="l1 s1")
    present = topology(now, same="l2 s2", new_uid="l2 s2", new_id="l2 s2 new_id", later="l1 s2")
    paths = {name: " ".join(node.path) for name, node in rolled_back(earlier, present, present.roster).nodes.items()}
    assert paths == {"same": "l1 s1", "new_uid": "l2 s2", "new_id": "l2 s2", "later": "l1 s1"}
