"""Telling an INPUT's kind, and reading a list of nodes."""

import pytest

from pipeline.errors import InputError
from tests.support.program import DATA, save
from topocast.feed.input_kinds import kind_of
from topocast.feed.node_lists import listed_nodes

CASES = DATA / "cases"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((CASES / "omnipath-xml/topology.xml").read_text(), "Omni-Path.*opa2rm"),
        ('# ibdiagnet\n"MF0;leaf1:MQM9700/U1", Mellanox, 0x7e57000000010100, LID 3\n', "net_dump.*db_csv"),
        ("\n==============NVSMI LOG==============\n\nTimestamp : Tue\nAttached GPUs : 8\n", "nvidia-smi -q"),
        ((CASES / "nodes-from-slurm-conf/slurm.conf").read_text(), "--nodes @FILE"),
        ((CASES / "sharp-topology/guids.txt").read_text(), "--node-name-map"),
        ("CA 'mlx5_0'\n\tCA type: MT4129\n\tPort 1:\n", "is not a request(?!.*YAML)"),
        ("[core]\nname: a: b\n", "is not a request(?!.*YAML)"),
        ("racks: [a\nrows: b\n", "read as YAML"),
    ],
)
def test_a_file_that_is_not_read_is_named(text, message):
    with pytest.raises(InputError, match=message):
        kind_of(text.encode(), "file")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('# 3 1[  ] ==( 4X Active/ LinkUp)==> 6 1[  ] "n2"\nSwitchName=a Nodes=n2\n', "topology"),
        ('[{"cluster_default": true, "topology": "t"}]', "topology"),
        ('{"provider": {"name": "lldp-sim", "params": {"lldpFileName": "lldp.txt"}}}', "request"),
        ('{"nodes": {"n1": {"path": ["lldp-02ee00000001"]}}, "revision": 1}', "snapshot"),
    ],
)
def test_a_mention_of_another_format_does_not_mislead(text, kind):
    assert kind_of(text.encode(), "file") == kind


def test_nodes_may_come_from_slurm_conf_and_a_setting_is_no_host(tmp_path):
    case = CASES / "nodes-from-slurm-conf"
    assert listed_nodes(f"@{case}/slurm.conf") == [f"cn0{number}" for number in range(1, 9)]
    save(tmp_path / "nodes.conf", "nodename=b[1-2] \\\n  CPUs=4\n#NodeName=old\nInclude slurm.conf\n")
    conf = save(tmp_path / "slurm.conf", b'# \xe9\nNodeName="a1" Reason="b c"\nInclude nodes.conf\n')
    assert set(listed_nodes(f"@{conf}")) == {"a1", "b1", "b2"}
    assert listed_nodes("NodeName=a[1-2] CPUs=4") == ["a1", "a2"]
    with pytest.raises(InputError, match=r"Nodes=a2.* is not a host name"):
        listed_nodes("a1 Nodes=a2")
