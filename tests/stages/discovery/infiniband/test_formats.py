"""The formats of other tools than ibnetdiscover."""

import re

import pytest

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.discovery.providers.fabrics.infiniband.name_map import parse_name_map
from tests.support.fabrics import Layout
from tests.support.program import DATA

CASES = DATA / "cases"
LINKS = (CASES / "iblinkinfo/links.txt").read_text()
SUBNET = (CASES / "subnet-lst/opensm-subnet.lst").read_text()
DB_CSV = (CASES / "ibdiagnet/ibdiagnet2.db_csv").read_text()
SHARP = (CASES / "sharp-topology/topology.txt").read_text()


def read(text):
    return parse_capture(text.encode(), "f")


def wiring(scan):
    return {
        key: (switch.description, switch.adapters, sorted(switch.peers), sorted(switch.ports))
        for key, switch in scan.switches.items()
    }


def rates(scan):
    return {port[3] for switch in scan.switches.values() for port in switch.ports}


def cuts_that_pass(text):
    """The starts of `text` that are taken for whole although they lack something."""
    whole, passed = wiring(read(text)), []
    for size in range(len(text)):
        try:
            scan = read(text[:size])
        except InputError:
            continue
        if not scan.partial and wiring(scan) != whole:
            passed.append(text[:size])
    return passed


def labelled(host, text):
    return "".join(f"{host}: {line}" for line in text.splitlines(keepends=True))


@pytest.mark.parametrize("text", [LINKS, SUBNET, DB_CSV], ids=["iblinkinfo", "subnet", "db_csv"])
def test_no_cut_passes_as_whole(text):
    assert not read(text).partial
    assert cuts_that_pass(text) == []


@pytest.mark.parametrize("text", [LINKS, SUBNET, DB_CSV, SHARP], ids=["iblinkinfo", "subnet", "db_csv", "sharp"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_saved_on_windows_is_the_same(text, encoding):
    assert parse_capture(text.replace("\n", "\r\n").encode(encoding), "f") == read(text)


def test_the_one_cut_of_sharp_cmd_that_passes_is_after_the_first_leaf():
    assert cuts_that_pass(SHARP) == [SHARP[: SHARP.index("SwitchName=ibsw2")]]


def test_a_pdsh_capture_cut_in_a_second_hosts_first_record_is_not_whole():
    first = labelled("a001", Layout.railed([[2]], rails=1, prefix="a").capture())
    second = labelled("b001", Layout.railed([[2]], rails=1, prefix="b").capture())
    assert not read(first + second).partial
    for size in range(1, second.index("[2]")):
        try:
            assert read(first + second[:size]).partial, second[:size]
        except InputError:
            continue
    assert not read(first + "b001: bash: ibnetdiscover: command not found\n").partial


@pytest.mark.parametrize(
    ("spelling", "rate"),
    [
        ("4X      106.25 Gbps", "4xNDR"),
        ("2X 53.125 Gbps", "2xHDR"),
        ("4X 25.78125 Gbps", "4xEDR"),
        ("4X 10.0 Gbps (FDR10)", "4xFDR10"),
        ("4X undefined (7)", ""),
    ],
)
def test_iblinkinfo_has_rates(spelling, rate):
    assert rates(read(LINKS.replace("4X           2.5 Gbps", spelling))) == {rate}


def test_iblinkinfo_may_be_old_labelled_repeated_or_have_warnings():
    whole = wiring(read(LINKS))
    for text in (
        LINKS.replace("Switch: ", "Switch "),
        labelled("moth01", LINKS),
        LINKS * 2,
        f"$ iblinkinfo\n{LINKS}$ ",
    ):
        assert (wiring(read(text)), read(text).partial) == (whole, "")
    warning = "ibwarn: [7] _do_madrpc: recv failed: Connection timed out\n"
    assert "did not answer" in read(warning + LINKS).partial
    assert 'port 4 of "leaf2" did not answer' in read(LINKS.replace("Down/ Polling", "Active/ LinkUp", 1)).partial
    silent = re.sub(r"Down/ Polling\)==>.*", 'Initialize/  LinkUp)==>  [  ] "Port not available"', LINKS, count=1)
    assert 'port 4 of "leaf2" did not answer' in read(silent).partial


def test_switches_of_one_description_are_joined_by_lid_or_refused():
    alike = LINKS.replace("leaf1", "leaf2").replace("moth01", "moth03")
    with pytest.raises(InputError, match="run iblinkinfo -l"):
        read(alike)
    before, after = re.sub(r'0( +\d\[  \] "leaf1")', r"7\1", LINKS).split(" leaf1:\n")
    text = f"{before} leaf1:\n" + re.sub("(?m)^ +0 ", " 7 ", after)
    scan = read(text.replace("leaf1", "leaf2"))
    assert sorted(scan.switches["S-0000000000200000"].adapters.values()) == ["moth01 mlx5_0", "moth02 mlx5_0"]
    assert sorted(scan.switches["S-0000000000200002"].peers) == ["S-0000000000200000", "S-0000000000200001"]


def test_the_subnet_list_counts_in_hex_and_skips_links_that_are_down():
    scan = read(SUBNET.replace("LID:0001 PN:02", "LID:0001 PN:1F"))
    assert [port[0] for port in scan.switches["S-7e57000000030100"].ports] == [1, 31, 3]
    assert rates(scan) == {"4xEDR"}
    down = "".join(line.replace("ACT", "DWN") if "owl2" in line else line for line in SUBNET.splitlines(True))
    assert read(down).size() == 3


def test_db_csv_is_read_by_column_name_and_has_rates_from_its_ports():
    ports = "START_PORTS\nPortNum,LinkSpeedActv,NodeGuid,LinkWidthActv\n"
    ports += "1,2048,0x7e57000000010100,2\n2,N/A,0x1,N/A\nEND_PORTS\n"
    scan = read(DB_CSV.replace("bee1 mlx5_0", "bee1 mlx5_0, left") + ports)
    leaf = scan.switches["S-7e57000000010100"]
    assert ([port[3] for port in leaf.ports], min(leaf.adapters.values())) == (["4xNDR", "", ""], "bee1 mlx5_0, left")


def test_a_name_map_may_be_what_pdsh_prints():
    text = b"vm1: 0x00155dfffd341acb\nvm2: \t\tPort GUID: 0x2\nvm3: fe80:0000:0000:0000:0000:0000:0000:0003\n"
    assert parse_name_map(text, "f") == {0x155DFFFD341ACB: "vm1", 2: "vm2", 3: "vm3"}


def test_adapters_with_no_switch_are_told_so():
    line = (
        '0x000000000000000{} "a{}" 1 1[  ] ==( 4X 2.5 Gbps Active/ LinkUp)==> 0x000000000000000{} 1 1[  ] "a{}" ( )\n'
    )
    ports = "CA 1 1 0x0000000000000001 4x NDR - CA 2 1 0x0000000000000002 ( 'a' - 'b' )\n"
    back = "CA 2 1 0x0000000000000002 4x NDR - CA 1 1 0x0000000000000001 ( 'b' - 'a' )\n"
    for text in (line.format(1, 1, 2, 2) + line.format(2, 2, 1, 1), ports + back):
        with pytest.raises(InputError, match="cabled to each other"):
            read(text)
