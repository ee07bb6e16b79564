from pathlib import Path

import pytest

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.name_map import parse_name_map
from stages.normalize.tiers import build_tiers
from tests.support.components import make_provider
from tests.support.fabrics import FACTORY, Layout, guid, inspected, switch_id, tiers_of
from tests.support.program import DATA
from tests.support.scripted import listing


@pytest.fixture
def discover(tmp_path):
    async def run(capture, nodes=None, **params):
        (tmp_path / "ib.txt").write_bytes(capture.read_bytes() if isinstance(capture, Path) else capture.encode())
        provider = make_provider("infiniband-file", {"path": "ib.txt"} | params, folder=tmp_path)
        findings = await provider.discover(nodes and listing(nodes))
        return inspected(build_tiers(findings.fabric, findings.inventory.members))

    return run


def messages(fabric):
    return "\n".join(problem.message for problem in fabric.problems)


async def test_with_no_list_every_named_host_is_a_node_once(discover):
    fabric = await discover(DATA / "fabrics" / "fqdn-and-case" / "ibnetdiscover.txt")
    assert [[len(group) for group in tier] for tier in tiers_of(fabric.paths)] == [[4, 4], [8]]


async def test_a_placeholder_name_counts_only_if_a_node_has_it(discover):
    layout = Layout()
    layout.plug(["ubuntu", "a"], "leaf")
    assert list((await discover(layout.capture())).paths) == ["a"]
    assert list((await discover(layout.capture(), ["ubuntu"])).paths) == ["ubuntu"]


async def test_each_plane_can_be_a_file_and_each_file_is_watched(tmp_path):
    whole = Layout.railed([[2, 2]], rails=2)
    for rail, form in enumerate((Layout.capture, Layout.port_list)):
        plane = Layout()
        plane.adapters = {adapter: leaf for adapter, leaf in whole.adapters.items() if leaf.endswith(f"r{rail}")}
        plane.cables = [cable for cable in whole.cables if cable[0].endswith(f"r{rail}")]
        (tmp_path / f"{rail}.txt").write_text(form(plane))
    (tmp_path / "map").write_text("")
    provider = make_provider("infiniband-file", {"path": ["0.txt", "1.txt"], "nodeNameMap": "map"}, folder=tmp_path)
    fabric = build_tiers((await provider.discover(None)).fabric, whole.hosts)
    assert (tiers_of(fabric.paths), len(fabric.links["gpu001"])) == (whole.tiers, 2)
    assert provider.default_sources() == [("file", {"path": str(tmp_path / n)}) for n in ("0.txt", "1.txt", "map")]


async def test_the_simulator_reads_a_capture():
    capture = DATA / "fabrics" / "single-switch" / "ibnetdiscover.txt"
    findings = await make_provider("infiniband-sim", {"ibnetdiscoverFileName": str(capture)}).discover(None)
    assert list(findings.inventory.members) == ["lab1", "lab2", "lab3", "lab4", "lab5"]


@pytest.mark.parametrize("form", [Layout.capture, Layout.port_list])
async def test_a_name_map_names_adapters_and_switches(discover, tmp_path, form):
    layout = Layout.railed([[2, 2]], rails=1)
    layout.descriptions["gpu001", "mlx5_0"] = FACTORY
    layout.cables.pop()
    (tmp_path / "map").write_text(f'0x{guid("gpu001 mlx5_0")} "gpu001 HCA-1"\n0x{guid("gpu-leaf-u2-r0")} "rack 2"\n')
    assert "gpu001" in (await discover(form(layout), layout.hosts)).reasons
    fabric = await discover(form(layout), nodeNameMap="map")
    assert tiers_of(fabric.paths) == layout.tiers
    assert messages(fabric).startswith("rack 2: no uplink")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_name_map_as_people_write_it(encoding):
    text = '# Zürich\r\n\r\n  0xAB\t"a  mlx5_0"  # spare\r\n0x00ab "a mlx5_0"\r\n00000000000000cd b \r\n'
    assert parse_name_map(text.encode(encoding), "map") == {0xAB: "a mlx5_0", 0xCD: "b"}


@pytest.mark.parametrize("line", ["gpu01 0xab", "0xcd", '0xcd ""', '0xcd "gpu01', "0xcd,gpu01", '0xab "other"'])
def test_a_bad_line_in_a_name_map_is_named(line):
    with pytest.raises(InputError, match="map, line 2: "):
        parse_name_map(f'0xab "a"\n{line}\n'.encode(), "map")


@pytest.mark.parametrize(
    "params",
    [
        {"includeDevices": ["mlx5_0"]},
        {"excludeDevices": ["MLX5_[89]"]},
        {"excludeDevices": ["gpu* mlx5_8", "* mlx5_9"]},
        {"includeSwitches": ["gpu-*"]},
        {"excludeSwitches": [switch_id("store8"), f"0x{guid('store9')}"]},
    ],
)
async def test_filters_take_out_a_storage_fabric_that_would_win_the_vote(discover, params):
    layout = Layout.railed([[2, 2]], rails=1)
    nodes = layout.hosts
    for number in (8, 9):
        layout.plug([*nodes, "gpu-store"], f"store{number}", f"mlx5_{number}")
    assert tiers_of((await discover(layout.capture(), nodes)).paths) == [[nodes]]
    fabric = await discover(layout.capture(), [*nodes, "gpu-store"], **params)
    assert (tiers_of(fabric.paths), messages(fabric)) == (layout.tiers, "")
    assert "include and exclude parameters" in fabric.reasons["gpu-store"]


@pytest.mark.parametrize("leaf", ["gpu-leaf-u2-r3", switch_id("gpu-leaf-u2-r1"), f"0x{guid('gpu-leaf-u2-r2')}"])
async def test_a_pin_places_a_node_and_changes_no_group(discover, leaf):
    layout, extra = Layout.railed([[3, 2]]), [f"new{number}" for number in range(5)]
    fabric = await discover(layout.capture(), pins=dict.fromkeys(["gpu001", *extra], leaf))
    assert tiers_of(fabric.paths)[0] == [["gpu001", "gpu004", "gpu005", *extra], ["gpu002", "gpu003"]]
    assert not fabric.problems


async def test_an_option_that_matches_nothing_is_reported_and_stops_nothing(discover):
    layout = Layout.railed([[2, 2]])
    fabric = await discover(layout.capture(), pins={"gpu001": "gone"}, excludeDevices=["mxl5_0"])
    assert tiers_of(fabric.paths) == layout.tiers
    assert '"mxl5_0" matches nothing' in messages(fabric)
    assert 'gpu001: pinned to "gone", but no such switch' in messages(fabric)


FAULTS = {
    "ambiguous-short-name": ["cn07.blue.example, cn07.green.example"],
    "dead-hca": ["gpu02: a link to leaf-u1-r1 ", "gpu07 mlx5_5 to leaf-u2-r4 port 3", "Check the adapter"],
    "dual-port-hca": ["cn04: a link to leaf-u1-a "],
    "miscabled-hca": ["gpu03 mlx5_0 to leaf-u2-r1 port 5 ", "belongs in leaf-u1-r1 "],
    "missing-uplink": ["leaf-u1 port 21 to spine-p1-01 port 1", "leaf-u3 port 23 to spine-p1-03 port 3"],
    "two-disjoint-fabrics": ["2 fabrics that no cable joins"],
    "unnamed-hcas": ["probably gpu02 ", "probably gpu04 ", "probably gpu09 ", "no host name on 5 adapters", "rdma-ndd"],
}


@pytest.mark.parametrize("folder", sorted((DATA / "fabrics").iterdir()), ids=lambda folder: folder.name)
async def test_faults_are_named_and_sound_fabrics_have_none(discover, folder):
    told = messages(await discover(folder / "ibnetdiscover.txt", (folder / "nodes.txt").read_text().split()))
    assert bool(told) == (folder.name in FAULTS)
    assert [words for words in FAULTS.get(folder.name, ()) if words not in told] == []
