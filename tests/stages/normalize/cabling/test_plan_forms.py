"""Plans as people keep them."""

import pytest

from pipeline.errors import InputError
from stages.normalize.cabling.plans.comparison import PlanCheck
from tests.support.fabrics import guid
from tests.support.halls import Hall, Wire
from tests.support.inspection import topology_of
from topocast.feed.plans import read_plans

NDT = "StartDevice,StartPort,EndDevice,EndPort\n"
TOPO = """# made by ibdiagnet
MQM9700 leaf CFG : main=4x
   U1/P6 -4x-100G-> HCA_12 gpu1 mlx5_0/P1

HCA_12 gpu1
   U1/P1 -> MQM9700 leaf P6
"""


def summary(text, port=6, model="MQM9700", highest=20):
    hall = Hall()
    hall.wires = [Wire("gpu1 mlx5_0", 1, "leaf", port, "4xNDR"), Wire("gpu2 mlx5_0", 1, "leaf", highest, "4xNDR")]
    hall.models["leaf"] = model
    found = PlanCheck(topology_of(hall).cabled, read_plans([("plan", text.encode())], {}), ["gpu1"]).summary
    return found.cables, found.matched


@pytest.mark.parametrize(
    ("label", "port", "model", "highest"),
    [
        ("sw3p2", 6, "MQM9700", 20),
        ("SW37P1", 73, "Q3400_RA", 144),
        ("1/3/2", 6, "MQM9700", 20),
        ("IB1/3/1", 5, "MQM9700", 20),
        ("1/3/2/2", 12, "MQM9700", 20),
        ("sw3p2s1", 11, "MQM9700", 20),
        ("1/3/2", 11, "MQM9700", 128),
        ("1/3", 3, "MQM8700", 20),
        ("1/3", 5, "MQM8700", 80),
        ("1/3/2", 6, "MQM8700", 80),
    ],
)
def test_labels_of_switch_ports(label, port, model, highest):
    assert summary(f"{NDT}gpu1,mlx5_0,leaf,{label}\n", port, model, highest) == (1, 1)


@pytest.mark.parametrize(
    "text",
    [
        f"{NDT}gpu1,mlx5_0 P1,leaf,6\n",
        f"{NDT}gpu1,gpu1:mlx5_0,leaf,6\n",
        f"{NDT}0x{guid('gpu1 mlx5_0')},1,leaf,6\n",
        "Rack,U,Name,Name,HCA/Port,Rack,U,Name,Name,Port\nr1,2,Tray 1,gpu1,1,r2,40,Leaf A,leaf,6\n",
        "Rack,U,Name,HCA/Port,Rack,Name,Name,Port\nr1,2,gpu1,1,r2,40,leaf,6\n",
        "Name,Source,Source Port,Destination,Destination Port\nc-17,gpu1,mlx5_0,leaf,6\n",
        "ID,Label,Device A,Termination A,Device B,Termination B,Type\n1,,gpu1,mlx5_0,leaf,6,AOC\n",
        "side_a_device,side_a_type,side_a_name,side_b_device,side_b_type,side_b_name\n"
        "gpu1,dcim.interface,mlx5_0,leaf,dcim.interface,6\ngpu1,dcim.powerport,PSU1,pdu1,dcim.poweroutlet,4\n",
        TOPO,
        *(f"{NDT}gpu1{mark}mlx5_0,1,leaf,6\n" for mark in " :/"),
        "Host,HCA,Port,Switch,Port\ngpu1,mlx5_0,1,leaf,6\n",
        "Host,HCA,Port No,Switch,Port No\ngpu1,mlx5_0,1,leaf,6\n",
        "Host,HCA,Switch,Port,Port Name\ngpu1,mlx5_0,leaf,6,to gpu1\n",
        "Host,Adapter,Port,Switch,Port\ngpu1,ConnectX-7,mlx5_0,leaf,6\n",
        "Source,HCA,Port,Target,HCA,Port\nleaf,-,6,gpu1,mlx5_0,1\n",
        "Source Device,Source Port Name,Destination Device,Destination Port Name\ngpu1,mlx5_0,leaf,6\n",
        "System A,Port A,System B,Port B\ngpu1,mlx5_0,leaf,6\n",
        "Source,Source Port Number,Destination,Destination Port Number\ngpu1,1,leaf,6\n",
        "Device,Port,Neighbor,Neighbor Port\ngpu1,mlx5_0,leaf,6\n",
        "termination_a_device,termination_a_name,termination_b_device,termination_b_name\ngpu1,mlx5_0,leaf,6\n",
    ],
)
def test_headings_hosts_and_formats(text):
    assert (summary(text), summary(text, port=7)[1]) == ((1, 1), 0)


def test_a_topo_file_that_is_cut_off_is_refused():
    with pytest.raises(InputError, match="line 6: this is cut off"):
        summary(TOPO[:-8])
