import hashlib
import json

import pytest

from pipeline.errors import InputError
from pipeline.model.inventory import Identity, Inventory
from stages.discovery.providers.fabrics.lldp.neighbours import parse_neighbours
from stages.discovery.providers.fabrics.lldp.selection import LldpParams, Selection
from stages.normalize.tiers import build_tiers
from tests.support.components import make_provider

ID = {"id": {"type": "mac", "value": "00:11:22:AA:bb:55"}}
LEAF = "lldp-001122aabb55"
NODES = Inventory.of({name: Identity(name) for name in ("n1", "n2")})


def listing(names):
    return Inventory.of({name: Identity(name) for name in names})


def view(interface):
    return json.dumps({"lldp": {"interface": interface}}, indent=2) + "\n"


ONE = view({"eth0": {"chassis": {"leaf": ID}}})


def labelled(host, text):
    return "".join(f"{host}: {line}\n" for line in text.splitlines())


@pytest.mark.parametrize(
    "text",
    [
        ONE,
        "Welcome!\n" + ONE + "# saved on Monday\n",
        view([{"eth0": {"chassis": [{"leaf": ID}]}}]),
        view({"eth0": {"chassis": ID}}),
        view({"eth0": {"chassis": {"id": ID}}}),
        view([{"name": "eth0", "chassis": [{"id": [ID["id"]], "name": [{"value": "leaf"}]}]}]),
    ],
)
def test_every_shape(text):
    assert [(each.interface, each.switch) for each in parse_neighbours(text)] == [("eth0", LEAF)]


@pytest.mark.parametrize("text", ['{"lldp": {}}', '{"lldp": [{}]}', view(7), view({"eth0": {"chassis": None}})])
def test_no_neighbours(text):
    assert parse_neighbours(text) == []


def test_other_chassis_ids_are_hashed():
    (neighbour,) = parse_neighbours(view({"eth0": {"chassis": {"id": {"type": "local", "value": "Leaf 1\nx"}}}}))
    assert neighbour.switch == "lldp-" + hashlib.sha256(b"local:Leaf 1\nx").hexdigest()[:16]


def test_only_a_node_that_hears_other_switches_has_lost_its_own():
    heard, elsewhere = parse_neighbours(ONE), parse_neighbours(ONE.replace("eth0", "mgmt"))
    answers = {"a": heard, "b": elsewhere, "c": [], "d": "no route"}
    found = Selection(LldpParams(interfaces=("eth0",))).findings(answers, listing(answers))
    assert (found.fabric.hosts, found.silent) == ({LEAF: ["a"]}, {"c", "d"})
    assert "only on mgmt" in found.fabric.reasons["b"]


@pytest.mark.parametrize(("root", "above"), [("", ()), ("fabric", ("fabric",))])
def test_leaves_share_a_parent_only_if_the_operator_says_so(root, above):
    answers = {"a": parse_neighbours(ONE), "b": parse_neighbours(ONE.replace(":55", ":56"))}
    cabling = Selection(LldpParams(root=root)).findings(answers, listing(answers)).fabric
    assert build_tiers(cabling, answers).paths == {"a": (LEAF, *above), "b": ("lldp-001122aabb56", *above)}


async def simulate(tmp_path, content, inventory):
    (tmp_path / "lldp.log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return await make_provider("lldp-sim", {"lldpFileName": "lldp.log"}, folder=tmp_path).discover(inventory)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_one_view_goes_for_all_nodes_and_a_sweep_lists_its_own(tmp_path, encoding):
    sweep = labelled("n1", ONE) + "pdsh@head: n3: ssh exited with exit code 255\n" + labelled("n2", ONE)
    for text, inventory in ((ONE, NODES), (sweep, None)):
        found = await simulate(tmp_path, text.replace("\n", " \r\n").encode(encoding), inventory)
        assert (found.fabric.hosts, found.inventory) == ({LEAF: ["n1", "n2"]}, NODES)


@pytest.mark.parametrize("text", ["", "[]", ONE[:-10], labelled("n2", ONE[:-10]), '{"lldp": {}}'])
async def test_a_file_that_is_empty_or_cut_off_is_refused(tmp_path, text):
    with pytest.raises(InputError, match=r"lldp\.log: "):
        await simulate(tmp_path, text, NODES)


@pytest.mark.parametrize(
    ("params", "complaint"),
    [
        ({"interfaces": ["a"], "interfaceRegex": "a"}, "both set"),
        ({"interfaceRegex": "("}, "not a valid RE2"),
        ({"root": "a b"}, "root: expected"),
        ({"railID": "r$1"}, "needs interfaceRegex"),
        ({"interfaceRegex": "(a)", "railID": "$1x"}, "has no group"),
    ],
)
def test_bad_parameters(params, complaint):
    with pytest.raises(InputError, match=complaint):
        make_provider("lldp-k8s", params)
