"""Going back to an earlier revision."""

import anyio

from tests.support.driver import golden
from tests.support.scripted import findings


async def test_nodes_that_came_later_or_are_other_machines_stay_where_they_are(site):
    then, now = ["same", "gone", "replaced"], ["same", "replaced", "later"]
    site.instances["replaced"] = "i-1"
    await site.start(findings(dict.fromkeys(then, ("l1", "s1"))), slurm=then)
    site.slurm.nodes, site.instances["replaced"] = now, "i-2"
    await site.rescan(findings(dict.fromkeys(now, ("l2", "s2")) | {"later": ("l1", "s2")}))
    assert (await site.rollback(1)).json["unwritten"] == {}
    assert (await site.look()).paths == {"same": ("l1", "s1"), "replaced": ("l2", "s2"), "later": ("l1", "s1")}


async def test_slurms_file_goes_back_with_a_rollback_and_forward_with_the_thaw(site):
    leaves, file = {f"n{number}": f"leaf{number // 4}" for number in range(8)}, site.folder / "topology.conf"
    params = {"topologyConfigPath": str(file), "slurmVersion": "26.05"}
    await site.start(findings(leaves), sinks=[{"engine": "slurm", "params": params}])
    first = file.read_text()
    await site.rescan(findings(leaves | {"n0": "leaf1"}))
    second = file.read_text()
    assert (first, second) == (golden("two-leaves.conf", first), golden("two-leaves-n0-moved.conf", second))
    await site.rollback(1)
    await site.rescan()
    assert file.read_text() == first
    await site.thaw()
    await anyio.sleep(1)
    assert file.read_text() == second
