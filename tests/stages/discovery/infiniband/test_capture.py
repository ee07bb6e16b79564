import random
import re

import pytest
from msgspec.structs import replace

from pipeline.errors import InputError
from stages.discovery.providers.fabrics.infiniband.adapters import cabling_of
from stages.discovery.providers.fabrics.infiniband.capture import parse_capture
from stages.normalize.tiers import build_tiers
from tests.support.fabrics import FACTORY, Layout, guid, switch_id, tiers_of

LAYOUT = Layout.railed([[2, 2]], rails=2, spines=1, per_rail=False)
CAPTURE = LAYOUT.capture()
PORTS = LAYOUT.port_list()
OTHER = Layout.railed([[2]], rails=1, prefix="cpu").capture()
TIMEOUT = (
    "src/query_smp.c:199; umad (DR path slid 0; dlid 0; 0,1,34 Attr 0x11:0) bad status 110; Connection timed out\n"
)
FAILED = (
    "ibwarn: [4] mad_rpc_open_port: can't open UMAD port ((null):0)\nibnetdiscover: iberror: failed: discover failed\n"
)


def parse(text):
    return parse_capture(text if isinstance(text, bytes) else text.encode(), "ib.txt")


def cables(text):
    return {key: (s.description, s.adapters, set(s.peers)) for key, s in parse(text).switches.items()}


def prefixed(host, text):
    return "".join(f"{host}: {line}\n" for line in text.splitlines())


def interleaved(*texts):
    rng, queues, lines = random.Random(1), [text.splitlines(True) for text in texts], []
    while queues := [queue for queue in queues if queue]:
        lines.append(rng.choice(queues).pop(0))
    return "".join(lines)


def ports(text):
    return {key: sorted(switch.ports) for key, switch in parse(text).switches.items()}


def test_both_forms_give_each_port_with_its_far_end_and_rate():
    assert ports(CAPTURE)[switch_id("gpu-leaf-u2-r1")] == [
        (1, f'{guid("gpu003 mlx5_1")}"[1', 1, "4xNDR"),
        (2, f'{guid("gpu004 mlx5_1")}"[1', 1, "4xNDR"),
        (3, switch_id("gpu-spine-p0-r0-0"), 4, "4xNDR"),
    ]
    assert (
        ports(PORTS) == ports(CAPTURE) == ports(CAPTURE.replace("gpu001 mlx5_0", "gpu001 é 1xSDR ").replace("\t", " "))
    )
    assert {port[3] for found in ports(CAPTURE.replace("4xNDR", "4x???")).values() for port in found} == {""}


def test_a_switch_has_its_adapters_and_peers():
    assert cables(CAPTURE)[switch_id("gpu-leaf-u2-r1")] == (
        "MF0;gpu-leaf-u2-r1:MQM9700/U1",
        {f'{guid(name)}"[1': name for name in ("gpu003 mlx5_1", "gpu004 mlx5_1")},
        {switch_id("gpu-spine-p0-r0-0")},
    )


SAVED = {
    "crlf": CAPTURE.replace("\n", "\r\n"),
    "cr": CAPTURE.replace("\n", "\r"),
    "bom": CAPTURE.encode("utf-8-sig"),
    "utf-16": CAPTURE.replace("\n", "\r\n").encode("utf-16"),
    "spaces": CAPTURE.expandtabs(),
    "tabs lost": CAPTURE.replace("\t", ""),
    "indented and padded": "".join(f"    {line}  \n" for line in CAPTURE.splitlines()),
    "no blank lines": CAPTURE.replace("\n\n", "\n"),
    "double spaced": CAPTURE.replace("\n", "\n\n"),
    "no last newline": CAPTURE.rstrip(),
    "headers and ports only": re.sub(r"(?m)^(#|\w+=).*\n", "", LAYOUT.capture(seed=3)),
    "shuffled": LAYOUT.capture(seed=1),
    "twice": CAPTURE + LAYOUT.capture(seed=2),
    "terminal log": (
        "Script started\n\x1b]0;root@a\x07\x1b[01;32m[root@a ~]#\x1b[0m ibnetdiscover -s\n"
        "ibwarn: [7] sim_connect: attached as client 0\n"
        'DR path slid 0; dlid 0; 0,1 -> new Switch {000b8cffff004939} portnum 0 lid 0-0 "x"\n'
        f"{CAPTURE}[root@a ~]# exit\nScript done"
    ),
    "a prompt with a clock": CAPTURE + "[10:02:11] root@a $ ",
    "names wrapped": re.sub(r'(?m)^(\[.*# "gpu0)(.*mlx)', r"\1\n\2", CAPTURE),
    "names chopped": re.sub(r'(?m)^(\[.*# "gpu0).*mlx.*', r"\1", CAPTURE),
    "pdsh": interleaved(prefixed("gpu001", CAPTURE), prefixed("gpu002", LAYOUT.capture(seed=4))),
    "pdsh, one run cut short": prefixed("gpu001", CAPTURE) + prefixed("gpu002", CAPTURE[:900]),
    "pdsh, one run with timeouts": prefixed("gpu001", TIMEOUT + CAPTURE) + prefixed("gpu002", CAPTURE),
    "pdsh, one host failed": prefixed("gpu001", CAPTURE) + prefixed("gpu002", FAILED),
    "-p": PORTS,
    "-p, twice, with crlf": (PORTS + LAYOUT.port_list(seed=1)).replace("\n", "\r\n"),
    "-p, spaces squeezed": re.sub(" +", " ", PORTS),
    "-p, an empty port": PORTS + "SW     2 11 0x000b8cffff004939 4x SDR            ' spare '\n",
    "-p, pdsh": interleaved(prefixed("gpu001", PORTS), prefixed("gpu002", PORTS)),
    "-p, through a wiki": PORTS.replace(" - ", "\xa0\u2013 ").replace("'", "\u2019"),
    "both formats": CAPTURE + PORTS,
    "a port line garbled": CAPTURE.replace('[2]\t"H-', '[2]\t"ibwarn: attached\nH-', 1),
}


@pytest.mark.parametrize("how", SAVED)
def test_however_it_was_saved_it_reads_the_same(how):
    assert cables(SAVED[how]) == cables(CAPTURE)
    assert parse(SAVED[how]).partial == ""
    assert {port for found in ports(SAVED[how]).values() for port in found if port[3]} <= set().union(
        *ports(CAPTURE).values()
    )


def test_a_port_list_with_both_lines_of_a_cable_wrapped_is_refused():
    with pytest.raises(InputError, match="cut off"):
        parse(PORTS.replace("gpu002 mlx5_0", "gpu0\n02 mlx5_0"))


def test_a_list_of_devices_is_told_from_a_capture():
    with pytest.raises(InputError, match="without -l"):
        parse('Ca\t : 0x0000000000100000 ports 1 devid 0x0 vendid 0x0 "gpu001 mlx5_0"\n')


def test_runs_on_several_subnets_add_up():
    both = cables(CAPTURE) | cables(OTHER)
    assert cables(CAPTURE + OTHER) == both == cables(interleaved(prefixed("a", CAPTURE), prefixed("b", OTHER)))


def test_an_adapter_that_moved_between_runs_is_where_the_later_run_saw_it():
    later = Layout.railed([[2, 2]], rails=2, spines=1, per_rail=False)
    later.plug(["gpu001"], "gpu-leaf-u2-r0")
    assert cables(CAPTURE + later.capture()) == cables(later.capture())


def test_a_router_is_neither_host_nor_switch():
    port = '[40]\t"R-00000000000000aa"[1](aa) \t\t# "gw1" lid 9 4xEDR\n'
    router = (
        f'Rt\t2 "R-00000000000000aa"\t\t# "gw1"\n[1](aa) \t"{switch_id("gpu-leaf-u1-r0")}"[40]\t\t# "x" lid 1 4xEDR\n'
    )
    text = CAPTURE.replace("\n\nvendid", "\n\0vendid", 1).replace("\n\nvendid", f"\n{port}\n{router}\nvendid", 1)
    assert cables(text.replace("\0", "\n")) == cables(CAPTURE)


@pytest.mark.parametrize(
    "text",
    [
        TIMEOUT + CAPTURE,
        CAPTURE + "ibwarn: [3] _do_madrpc: recv failed: Connection timed out\n",
        CAPTURE + FAILED,
        prefixed("gpu001", CAPTURE) + prefixed("elsewhere", FAILED),
        prefixed("gpu001", CAPTURE) + prefixed("cpu001", TIMEOUT + OTHER),
    ],
    ids=range(5),
)
def test_timeouts_and_failed_runs_make_a_scan_partial(text):
    assert re.match("ib.txt: .*did not answer: .*(timed out|discover failed)", parse(text).partial)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "ib.txt is empty"),
        ("sudo: a password is required\n", "ib.txt describes no InfiniBand switch"),
        (FAILED, "describes no InfiniBand switch .*discover failed"),
        (CAPTURE[:60], "line 3: the capture is cut off"),
        (CAPTURE[:-20], f"line {CAPTURE.count(chr(10))}: the capture is cut off in the middle of a record"),
        (
            CAPTURE.rpartition("\nvendid")[0],
            r"line \d+: the capture is cut off: a port leads to H-\w+, whose own",
        ),
        (CAPTURE.rpartition("\nvendid")[0] + OTHER, "cut off"),
        (CAPTURE + OTHER[:58], "cut off"),
        (prefixed("a", CAPTURE) + prefixed("b", OTHER[:400]), "cut off"),
    ],
    ids=range(9),
)
def test_an_empty_or_cut_off_capture_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


@pytest.mark.parametrize("text", [CAPTURE, PORTS, prefixed("a", CAPTURE)], ids=["default", "ports", "pdsh"])
def test_a_cut_is_noticed_wherever_it_falls(text):
    for length in range(len(text) - 1):
        with pytest.raises(InputError):
            parse(text[:length])


@pytest.mark.parametrize("text", [CAPTURE, SAVED["pdsh"], PORTS], ids=["default", "pdsh", "ports"])
def test_no_damage_raises_anything_but_an_input_error(text):
    rng, outcomes = random.Random(7), set()
    scraps = [b"", b'"', b"\n", b"\r", b"[", b"]", b"'", b"\0", b"\xff\xfe", b"\x1b[", b"9" * 5000, b": ", b"\xd9\xa3"]
    for _ in range(500):
        data = text.encode()
        for _ in range(rng.randint(1, 4)):
            at, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
            scrap = rng.choice(scraps) if rng.random() < 0.6 else data[source : source + rng.randint(1, 200)]
            data = data[:at] + scrap + data[at + rng.choice([0, 1, 30]) :]
        try:
            outcomes.add(bool(build_tiers(cabling_of(parse(data)), LAYOUT.hosts).paths))
        except InputError:
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}


@pytest.mark.parametrize(
    ("description", "hosts", "unnamed"),
    [
        ("gpu1", ["gpu1"], 0),
        (" gpu1  HCA-1 port 2", ["gpu1"], 0),
        ("mt01 mlx5_0", ["mt01"], 0),
        (FACTORY, [], 1),
        ("localhost.localdomain HCA-1", [], 1),
        ("ubuntu mlx5_0", [], 1),
        ("(none) HCA-1", [], 1),
        (" mlx5_0", [], 1),
        ("", [], 1),
        ("$(reboot) HCA-1", [], 1),
        ("Mellanox Technologies Aggregation Node", [], 0),
        ("Quantum Mellanox Technologies Aggregation Node", [], 0),
    ],
)
def test_which_descriptions_name_a_host(description, hosts, unnamed):
    layout = Layout()
    layout.plug(["x"], "leaf")
    layout.descriptions["x", "mlx5_0"] = description
    cabling = cabling_of(parse(layout.capture()))
    assert (cabling.hosts[switch_id("leaf")], len(cabling.unnamed)) == (hosts, unnamed)


@pytest.mark.parametrize("seed", range(120))
def test_a_damaged_and_shuffled_fabric_is_recovered(seed):
    rng = random.Random(seed)
    pods = [[rng.randint(4, 12) for _ in range(rng.randint(2, 3))] for _ in range(1 + seed % 3)]
    layout = Layout.railed(pods, rng.choice([4, 8]), rng.randint(2, 4), per_rail=seed % 2, planes=seed % 5 == 0)
    hosts, leaves = layout.hosts, sorted(set(layout.adapters.values()))
    # A stray cable is in the minority only on a host whose other links are sound.
    damaged = rng.sample(sorted(layout.adapters), len(layout.adapters) // 20)
    for adapter in damaged:
        alone = sum(host == adapter[0] for host, _ in damaged) == 1
        match rng.choice(["dead", "unnamed", "stray" if alone else "dead"]):
            case "dead":
                del layout.adapters[adapter]
            case "unnamed":
                layout.descriptions[adapter] = rng.choice([FACTORY, "localhost HCA-1"])
            case "stray":
                layout.adapters[adapter] = rng.choice(leaves)
    for cable in rng.sample(layout.cables, len(layout.cables) // 20):
        layout.cables.remove(cable)
    fabric = build_tiers(cabling_of(parse(layout.capture(seed))), hosts)
    assert tiers_of(fabric.paths) == layout.tiers
    again = build_tiers(cabling_of(parse(layout.capture())), hosts)
    assert replace(again, cabled=None) == replace(fabric, cabled=None)
