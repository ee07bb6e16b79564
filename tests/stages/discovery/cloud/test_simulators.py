import json

import pytest

from pipeline.errors import InputError, TopocastError
from pipeline.model.inventory import Identity, Inventory
from tests.support.components import make_provider
from tests.support.program import topocast

MODEL = """
switches:
  core: {switches: [spine]}
  spine: {switches: [leaf1, leaf2]}
blocks:
- switch: leaf1
  nodes: ["a[001-120]"]
  labels: {crusoe.ai/pod.id: pod, crusoe.ai/ib.partition.id: partition}
  annotations: {accelerator.topology.test/domain: nvl, accelerator.topology.test/sub-domain: rack}
- {switch: leaf2, nodes: [b1], labels: {topology.kubernetes.io/region: east}}
- {switch: spine, nodes: [short]}
"""
FULL = ("leaf1", "spine", "core")


@pytest.fixture
def discover(tmp_path):
    (tmp_path / "model.yaml").write_text(MODEL)

    def run(name, inventory=None, **params):
        provider = make_provider(name, {"modelFileName": "model.yaml"} | params, folder=tmp_path, pageSize=7)
        return provider.discover(inventory)

    return run


@pytest.mark.parametrize(
    ("name", "path", "short", "domain", "sub_domain"),
    [
        ("aws-sim", FULL, ("spine", "core"), "nvl", None),
        ("gcp-sim", FULL, None, "leaf1", None),
        ("oci-sim", FULL, None, "nvl", "nvl.rack"),
        ("nebius-sim", FULL, None, "nvl", None),
        ("crusoe-sim", ("pod", "partition", "crusoe"), ("cpu-pod", "cpu-partition", "crusoe"), "nvl", None),
    ],
)
async def test_a_model_goes_through_the_providers_mapping(discover, name, path, short, domain, sub_domain):
    findings = await discover(name)
    racked = [f"a{number:03}" for number in range(1, 121)]
    assert {findings.fabric.paths[host] for host in racked} == {path}
    assert findings.fabric.paths.get("short") == short
    assert findings.domains.domains == dict.fromkeys(racked, domain)
    assert findings.domains.sub_domains.get("a120") == sub_domain
    assert findings.inventory.members["b1"] == Identity("b1", "east")


async def test_only_the_requested_instances_are_placed(discover):
    asked = Inventory.of({"one": Identity("b1", "r"), "twin": Identity("b1", "r"), "other": Identity("b9", "r")})
    findings = await discover("aws-sim", asked, trimTiers="2")
    assert findings.fabric.paths == {"one": ("leaf2",), "twin": ("leaf2",)}
    assert '"b9"' in findings.fabric.reasons["other"]
    assert "lower trimTiers" in (await discover("aws-sim", asked, trimTiers=9)).fabric.reasons["one"]
    with pytest.raises(InputError, match="must specify region"):
        await discover("aws-sim", Inventory.of({"one": Identity("b1", "")}))


@pytest.mark.parametrize(
    ("name", "failing"),
    [
        ("aws-sim", {4, 5}),
        ("gcp-sim", {2, 3}),
        ("oci-sim", {2, 3, 4, 5}),
        ("nebius-sim", {2, 3}),
        ("crusoe-sim", set()),
    ],
)
async def test_api_error(discover, name, failing):
    statuses = {}
    for value in range(7):
        try:
            await discover(name, api_error=value)
        except TopocastError as error:
            statuses[value] = error.status
    assert statuses == dict.fromkeys(failing, 502)


@pytest.mark.parametrize("value", [4, 5])
def test_nebius_can_lose_every_path(value):
    provider = {"name": "nebius-sim", "params": {"modelFileName": "medium.yaml", "api_error": value}}
    done = topocast("generate", "-", stdin=json.dumps({"provider": provider, "engine": {"name": "slurm"}}))
    assert done.stdout == "SwitchName=no-topology Nodes=[1101-1104,1201-1204,1301-1304,1401-1404]\n", done.stderr


def test_a_model_is_required():
    with pytest.raises(InputError, match="modelFileName: is required"):
        make_provider("oci-sim")
