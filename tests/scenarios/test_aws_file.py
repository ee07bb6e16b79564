"""Saved output of `aws ec2 describe-instance-topology`."""

import json

import pytest

INSTANCES = [
    {"InstanceId": f"i-{n:04d}", "NetworkNodes": ["nn-top", f"nn-leaf{n // 4}"], "CapacityBlockId": f"cb-{n // 4}"}
    for n in range(12)
]


@pytest.mark.parametrize("on_first_page", [10, 4])
@pytest.mark.parametrize("has_slurm", [False, True])
async def test_a_first_page_takes_nothing_from_the_nodes_of_later_pages(site, on_first_page, has_slurm):
    file, names = site.folder / "topology.json", [one["InstanceId"] for one in INSTANCES]
    file.write_text(json.dumps({"Instances": INSTANCES}))
    await site.start(provider={"name": "aws-file", "params": {"path": file.name}}, slurm=names if has_slurm else None)
    before = await site.look()
    file.write_text(json.dumps({"Instances": INSTANCES[:on_first_page], "NextToken": "more"}))
    view = await site.rescan()
    assert (view.paths, view.domains, len(view.domains)) == (before.paths, before.domains, 12)
    assert (view.state, view.hold, len(site.target.writes)) == ("degraded", None, 1)
