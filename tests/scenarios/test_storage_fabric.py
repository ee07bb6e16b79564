"""The compute fabric is the one on which GPU nodes have most of their adapters."""

import pytest

from tests.support.cabled import Cabled

UNIT = [f"gpu00{number}" for number in range(1, 5)]
LEAVES = [f"leaf-u1-r{rail}" for rail in range(4)]


@pytest.fixture(params=[4, 6])
async def fabric(site, request):
    """The storage leaves hold that many GPU nodes each, and the CPU nodes, which have more links there."""
    fabric, cpus = Cabled(site), [f"cpu{number}" for number in range(14)]
    for index, node in enumerate(site.slurm.nodes):
        fabric.hall.connect(f"{node} mlx5_9", f"store{index // request.param}")
    for node in cpus:
        for adapter in range(5):
            fabric.hall.connect(f"{node} mlx5_{adapter}", "store9")
    for leaf in sorted({wire.upper for wire in fabric.hall.wires if wire.upper.startswith("store")}):
        fabric.hall.connect(leaf, "storespine")
    site.slurm.nodes, site.slurm.gres = [*cpus, *site.slurm.nodes], dict.fromkeys(cpus, "(null)")
    fabric.save()
    await fabric.start()
    view = await site.look()
    assert view.snapshot["descriptions"][view.leaves["gpu001"]] in LEAVES
    assert view.faults == []
    return fabric


@pytest.mark.parametrize(("down", "faults"), [(UNIT, set()), ([], {"missing-switch"})])
async def test_a_unit_whose_compute_leaves_are_off_stays_where_it_was(site, fabric, down, faults):
    before, site.slurm.down = await site.look(), set(down)
    view = await fabric.scan(*LEAVES)
    assert (view.paths, view.state, set(view.faults)) == (before.paths, "ok", faults)


async def test_a_storage_cable_is_shown_apart(fabric):
    fabric.hall.wire("gpu002 mlx5_9").rate = fabric.hall.wire("gpu007 mlx5_0").rate = "1xNDR"
    faults = [one for one in (await fabric.scan()).problems if one["severity"] == "fault"]
    assert [(one["nodes"], one["otherFabric"]) for one in faults] == [(["gpu007"], False), (["gpu002"], True)]


@pytest.mark.parametrize("fabric", [6], indirect=True)
async def test_a_lost_storage_leaf_or_cable_does_not_blame_the_other_leaf_of_the_unit(fabric):
    fabric.hall.wire("gpu007 mlx5_9").upper, fabric.hall.wire("gpu007 mlx5_9").upper_port = "store0", 40
    await fabric.scan()
    assert (await fabric.scan("gpu008 mlx5_9")).faults == ["missing-cable"]
    assert (await fabric.scan("store1")).faults == ["missing-switch"]
