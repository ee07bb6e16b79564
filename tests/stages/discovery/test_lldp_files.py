"""Saved sweeps of lldpctl: which neighbours are switches, and what a damaged file costs."""

import json
import random

import pytest

from pipeline.errors import UpstreamError
from pipeline.model.cabling import HostCable
from pipeline.model.inventory import Identity, Inventory
from stages.discovery.providers.fabrics.lldp.neighbours import Neighbour, parse_neighbours
from stages.discovery.providers.fabrics.lldp.saved import Sweep, is_lldp_output, read_saved
from stages.discovery.providers.fabrics.lldp.selection import LldpParams, Selection
from tests.support.components import make_provider
from tests.support.program import DATA


def case(name):
    return (DATA / "cases" / f"lldp-{name}" / "lldp.txt").read_text()


def leaves(findings):
    return sorted(sorted(hosts) for hosts in findings.fabric.hosts.values())


def heard(**answers):
    return Selection(LldpParams()).findings(answers, Inventory.of({name: Identity(name) for name in answers}))


async def discover(folder, text):
    (folder / "lldp.txt").write_text(text)
    return await make_provider("lldp-sim", {"lldpFileName": "lldp.txt"}, folder=folder).discover(None)


@pytest.mark.parametrize(
    ("name", "prefix", "size"),
    [("chassis-id-per-port", "kiwi", 3), ("host-neighbours", "fig", 3), ("text-formats", "yew", 2)],
)
async def test_each_case_has_two_leaves(tmp_path, name, prefix, size):
    names = [f"{prefix}{number + 1:02}" for number in range(2 * size)]
    assert is_lldp_output(case(name)[:200])
    for text in (case(name), case(name).rstrip()):
        found = await discover(tmp_path, text)
        assert (leaves(found), found.fabric.partial) == ([names[:size], names[size:]], "")


async def test_cables_have_both_ends(tmp_path):
    found = await discover(tmp_path, case("text-formats"))
    assert found.fabric.cables[1] == HostCable("lldp-02ee00000001", "swp2", "yew02", "ens1")


def switch(chassis, port, name="tor", address="192.0.2.1", role="switch"):
    return Neighbour("eth0", f"local:{chassis}", name, address, port, role=role)


def test_a_name_or_an_address_alone_makes_no_two_switches_one():
    found = heard(a=[switch(1, "p1")], b=[switch(2, "p2", address="192.0.2.2")], c=[switch(3, "p3", name="other")])
    assert leaves(found) == [["a"], ["b"], ["c"]]
    assert leaves(heard(a=[switch(1, "p1", address="")], b=[switch(2, "p2", address="")])) == [["a"], ["b"]]


def test_switches_with_factory_settings_stay_apart():
    found = heard(a=[switch(1, "p1")], b=[switch(1, "p2")], c=[switch(2, "p1")], d=[switch(2, "p2")])
    assert leaves(found) == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("form", ["json", "keyvalue"])
def test_a_node_that_still_hears_its_old_switch_after_a_move_is_unseen(form):
    def listed(**ages):
        if form == "keyvalue":
            record = "lldp.e0.via=LLDP\nlldp.e0.age={}\nlldp.e0.chassis.local={}\nlldp.e0.port.ifname=swp1\n"
            return parse_neighbours("".join(record.format(age, name) for name, age in ages.items()))
        ids = {name: {"id": {"type": "local", "value": name}} for name in ages}
        each = [{"e0": {"age": age, "chassis": ids[name]}} for name, age in ages.items()]
        return parse_neighbours(json.dumps({"lldp": {"interface": each}}))

    young, old = "0 day, 00:01:59", "0 day, 00:02:00"
    found = heard(a=listed(one=young), b=listed(two=old), moved=listed(one=young, two=old))
    assert (leaves(found), found.silent) == ([["a"], ["b"]], {"moved"})
    assert "local:one, local:two on e0" in found.fabric.reasons["moved"]
    assert leaves(heard(bonded=listed(one=old, two="3 days, 00:00:10"))) == [["bonded"], ["bonded"]]


def test_hosts_and_cards_are_no_switches():
    card, router, bmc = switch(7, "", "", "", ""), switch(8, "eth9", "b.example"), switch(9, "p", "bmc", "", "station")
    found = heard(a=[switch(1, "p1"), card, router], b=[switch(1, "p2")], c=[bmc])
    assert (leaves(found), found.silent) == ([["a", "b"]], {"c"})
    assert "only hosts and other stations (bmc)" in found.fabric.reasons["c"]
    with pytest.raises(UpstreamError, match="other stations"):
        heard(a=[bmc], b=[switch(10, "p", "bmc2", "", "station")])


def test_switches_that_all_say_station_are_told_by_their_ports():
    def station(chassis, port):
        return switch(chassis, port, "", "", "station")

    assert leaves(heard(a=[station(1, "p1"), station(9, "bmc")], b=[station(1, "p2")])) == [["a", "b"]]
    assert leaves(heard(a=[station(1, "swp1")], b=[station(2, "swp1")])) == [["a"], ["b"]]


@pytest.mark.parametrize("name", ["chassis-id-per-port", "text-formats"])
@pytest.mark.parametrize("newline", ["\n", ""])
async def test_a_dropped_connection_costs_one_host(tmp_path, name, newline):
    """Without the newline, pdsh joins the next host's first line to the broken one."""
    lines = case(name).splitlines(keepends=True)
    host = lines[0].partition(":")[0].replace("1", "2")
    own = [number for number, line in enumerate(lines) if line.startswith(host)]
    lines[own[3] : own[-1] + 1] = [lines[own[3]][:-4] + newline]
    found, whole = await discover(tmp_path, "".join(lines)), await discover(tmp_path, case(name))
    assert leaves(found) == [[each for each in hosts if each != host] for hosts in leaves(whole)]
    assert (found.silent, found.fabric.partial) == ({host}, "")
    assert "breaks off" in found.fabric.reasons[host]


def passes_as_whole(text):
    try:
        saved = read_saved(text)
    except UpstreamError:
        return False
    return not isinstance(saved, Sweep) or not (saved.partial or all(isinstance(x, str) for x in saved.hosts.values()))


def test_json_is_cut_unnoticed_only_between_hosts():
    view = json.dumps({"lldp": {"interface": {"e": {"chassis": {"id": {"type": "local", "value": "x"}}}}}}, indent=1)
    text = "".join(f"{host}: {line}\n" for host in ("n1", "n2", "n3") for line in view.splitlines())
    missed = {text[:end].rstrip()[-5:] for end in range(len(text)) if passes_as_whole(text[:end])}
    assert missed == {"n1: }", "n2: }", "n3: }"}


@pytest.mark.parametrize("labelled", [True, False])
def test_keyvalue_is_cut_unnoticed_only_after_a_port_id(labelled):
    text = "".join(line[0 if labelled else 7 :] for line in case("text-formats").splitlines(keepends=True))
    missed = [text[:end].splitlines()[-1] for end in range(1, len(text)) if passes_as_whole(text[:end])]
    assert missed
    assert all("port.ifname=s" in line for line in missed)


def test_mangled_files_are_read_or_refused():
    chance, outcomes = random.Random(1), set()
    pieces = ["\n", ": ", "=", ".", "{", "}", "[", '"', "null", "lldp.", ".via=", "\0", "7", "pdsh@h: yew01: "]
    for _ in range(300):
        text = case(chance.choice(["text-formats", "chassis-id-per-port"]))[:1800]
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(9) :]
        outcomes.add(passes_as_whole(text))
    assert outcomes == {True, False}
