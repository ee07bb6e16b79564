"""Which pool each node is in, as a sink sees it."""

from tests.support.scripted import findings

NODES = {
    "a1": ("gpu:gb200:4(S:0-1)", "train,all"),
    "a2": ("gpu:gb200:4(S:0)", "all"),
    "b1": ("nic:2,gpu:8", "train"),
    "b2": ("gpu:8(S:0-1)", "all"),
    "cpu": ("(null)", "all"),
}


async def test_configured_pools_come_first_and_other_nodes_are_pooled_by_their_gpus(site):
    def pools():
        return {pool.name: (sorted(pool.nodes), pool.domain_size) for pool in site.target.topology.pools}

    for name, (gres, partitions) in NODES.items():
        site.slurm.gres[name], site.slurm.partitions[name] = gres, partitions
    await site.start(findings(dict.fromkeys(NODES, "leaf")), slurm=NODES)
    assert pools() == {"gb200": (["a1", "a2"], None), "gpu-8": (["b1", "b2"], None)}
    await site.restart(
        pools=[{"name": "gb200", "nodes": "a[1,9]", "domainSize": 18}, {"name": "train", "partition": "train"}]
    )
    assert pools() == {
        "gb200": (["a1"], 18),
        "train": (["b1"], None),
        "gb200-other": (["a2"], None),
        "gpu-8": (["b2"], None),
    }
