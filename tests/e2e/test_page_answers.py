"""Racks, sinks and link errors on the status page. The tests only read, so they share one server."""

import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from pipeline.model.hostlist import expand
from tests.support.fabrics import guid
from tests.support.halls import Hall
from tests.support.models import file_sink
from tests.support.page import (  # noqa: F401
    audit,
    both_sizes,
    browser_fixture,
    entry,
    expect_uncovered,
    page_fixture,
    press,
)
from tests.support.program import Server, eventually, save, topocast
from tests.support.site import sitecustomize
from tests.support.slurm import FakeScontrol

RACKS = {"aspen": "gpu[001-006]", "birch": "gpu[007-012]", "cedar": "gpu[013-018]", "damson": "gpu[019-024]"}
NO_DOMAIN = "N/A, N/A"


def hall_with_storage():
    hall = Hall.built([[6, 6, 6, 6]], spines=2, width=3)
    for number in range(1, 25):
        hall.connect(f"gpu{number:03d} mlx5_9", "storage1")
    return hall


def tools(folder, slurm_folder):
    """Stand-ins that print files. Returns the `scontrol`."""

    def command(name, script):
        save(folder / name, f"#!/bin/sh\n{script}\n").chmod(0o755)

    command("ibnetdiscover", f"cat {folder}/capture.txt")
    command("ibqueryerrors", f"cat {folder}/counters.txt")
    command("pdsh", f'case "$*" in *query-gpu*) cat {folder}/cliques.txt;; esac')
    scontrol = FakeScontrol(command, slurm_folder, folder / "tree/topology.conf")
    states = {"gpu002": "ALLOCATED", "gpu003": "MIXED", "gpu004": "IDLE+DRAIN", "gpu006": "IDLE+RESERVED"}
    scontrol.has_nodes(**{name: f"{states.get(name, 'IDLE')} Gres=gpu:gb200:4" for name in expand("gpu[001-024]")})
    scontrol.answer("show partition -o", "PartitionName=train Nodes=gpu[001-024] State=UP")
    scontrol.answer("show topology", first=f"sed -n '/^Switch/s/ / Level=0 LinkSpeed=1 /p' {folder}/tree/topology.conf")
    return scontrol


def config(**block_params):
    return {
        "inventory": "slurm",
        "provider": {
            "name": "infiniband-bm",
            "params": {"local": True, "sudo": False, "accelerator": {"source": "nvidia-smi"}},
        },
        "sources": [{"kind": "interval"}],
        "cabling": {"counters": True, "plans": ["plan.ndt"]},
        "guard": {"maxLoss": 1},
        "sinks": [
            file_sink("tree", "slurm", "tree/topology.conf"),
            file_sink("unloaded", "slurm", "unloaded/topology.conf"),
            file_sink("blocks", "slurm", "blocks/topology.conf", plugin="topology/block", **block_params),
        ],
        "stateFile": "state.json",
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Aspen has a tray in each state, birch has split, cedar has lost its domain, and damson is half repaired."""
    folder, hall = tmp_path_factory.mktemp("site"), hall_with_storage()
    cliques = {name: f"uuid-{n}, 1" for n, hosts in enumerate(RACKS.values(), 1) for name in expand(hosts)}

    def scan(errors=0):
        save(folder / "capture.txt", hall.capture())
        save(folder / "counters.txt", hall.counters([("leaf-u1-r1", 1, f"SymbolErrorCounter == {errors}")]))
        save(folder / "cliques.txt", "".join(f"{name}: {said}\n" for name, said in cliques.items()))

    def rescan(errors=0):
        scan(errors)
        assert server.call("/v1/rescan", {})[0] == 200

    for name in ("tree", "unloaded", "blocks"):
        (folder / name).mkdir()
    leaves = "".join(f"SwitchName=row-{name} Nodes={hosts}\n" for name, hosts in RACKS.items())
    save(folder / "tree/topology.conf", f"SwitchName=hall Switches={','.join(f'row-{n}' for n in RACKS)}\n{leaves}")
    blocks = "".join(f"BlockName={name} Nodes={hosts}\n" for name, hosts in RACKS.items())
    save(folder / "blocks/topology.conf", f"{blocks}BlockSizes=6\n")
    save(folder / "plan.ndt", hall.ndt())
    scan()
    tools(folder, tmp_path_factory.mktemp("slurm"))
    env = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(Path(sitecustomize.__file__).parent)}
    server = Server(folder, config(), env).start()
    try:
        server.settled()
        cliques |= dict.fromkeys(expand("gpu[011-012]"), "uuid-2, 2") | dict.fromkeys(expand("gpu[013-020]"), NO_DOMAIN)
        del cliques["gpu005"]
        hall.remove("gpu005")
        hall.move(hall.wire("gpu009 mlx5_2"), "leaf-u2-r2")
        rescan()
        server.settled(2)
        cliques["gpu019"] = "uuid-4, 1"
        rescan()
        server.settled(3)
        server.configure(config(blockSizes=[5]))
        eventually(lambda: server.status()["sinks"]["blocks"]["change"])
        rescan(200)
        rescan(4_200)
        yield server
    finally:
        server.stop()


@pytest.fixture(autouse=True)
def no_failed_request(request):
    """This server refuses nothing, so even a failed request is a console error."""
    errors = []
    if "page" in request.fixturenames:
        request.getfixturevalue("page").on("console", lambda line: line.type == "error" and errors.append(line.text))
    yield
    assert errors == []


def rack(page, name):
    return page.locator(".rack", has=page.get_by_role("heading", name=name))


@both_sizes
def test_each_rack_keeps_its_name_and_tells_its_trays_apart_without_colour(page, site):
    page.goto(site.url)
    expect(page.locator(".rack h3")).to_have_text([*RACKS])
    expect(rack(page, "aspen").locator("li")).to_have_text(["1 healthy", "2 busy", "2 sick", "1 unseen"])
    expect(page.locator("#racks")).to_contain_text("Busy trays are as Slurm reported them")
    expect(page.locator(".legend")).to_have_text("4 racks, 4 in trouble11 healthy2 busy10 sick1 unseen")
    looks = page.locator(".legend .tray").evaluate_all(
        """all => all.map(e => [getComputedStyle(e).backgroundImage != 'none', getComputedStyle(e).borderStyle,
                                getComputedStyle(e, '::before').content].join())"""
    )
    assert len(set(looks)) == 4
    expect(rack(page, "birch")).to_contain_text(re.compile("split in 2.*uuid-2.1.*uuid-2.2"))
    expect(rack(page, "birch").locator(".piece")).to_have_count(2)
    expect(rack(page, "cedar")).to_contain_text("no domain6 sickgpu013 to gpu018uuid-3.1")
    expect(rack(page, "damson")).to_contain_text("1 in no domain5 healthy1 sick")
    page.locator("#racks").evaluate("e => e.scrollIntoView()")
    audit(page, "racks")

    press(page, rack(page, "aspen"))
    expect_uncovered(page.locator("#detail h2"))
    states = ["1sicklink-errors", "2busy", "3busy", "4sickdrained", "5unseen.*", "6healthyreserved"]
    expect(page.locator("#detail .part", has_text="Trays in").locator("tbody tr")).to_have_text(
        [re.compile(f"^gpu00{one}$") for one in states]
    )
    audit(page, "rack")
    page.keyboard.press("Escape")
    expect(rack(page, "aspen")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#detail")).to_contain_text(re.compile("Rack birch.*Trays in uuid-2.1.*Trays in uuid-2.2"))


@both_sizes
def test_nvlink_faults_are_in_the_verdict_and_lead_to_their_racks(page, site):
    page.goto(site.url)
    expect(entry(page, "A rack has split")).to_contain_text("gpu011, gpu012 in uuid-2.2")
    expect(entry(page, "Trays have no NVLink domain")).to_contain_text(re.compile("Rack damson.*Rack cedar"))
    press(page, entry(page, "A rack has split").get_by_role("link", name="See every fault"))
    press(page, page.locator("#detail li", has_text="gpu[013-018]").get_by_role("link", name="Rack cedar"))
    expect(page.locator("#detail")).to_contain_text(re.compile("Slurm blockscedar.*Trays in no domain.*no-nvlink"))

    # The link that was sent round before gpu019 was mended.
    page.goto(f"{site.url}/#problem=no-nvlink:gpu019")
    expect(page.locator("#detail")).to_contain_text(re.compile("still open.*gpu020: up and in no NVLink domain"))
    expect(page.locator("#detail li")).to_have_count(1)
    page.goto(f"{site.url}/#problem=slow-link:gpu024:mlx5_0:1")
    expect(page.locator("#detail .notice")).to_have_text("This problem is no longer open.")


@both_sizes
def test_a_sink_shows_its_writes_what_slurm_holds_and_the_jobs_that_a_held_write_would_hurt(page, site):
    detail = page.locator("#detail")
    page.goto(site.url)
    held = entry(page, "A write is held")
    expect(held.locator("tbody")).to_contain_text(
        re.compile("train61 domain.*spread over more.*train15.*would be refused")
    )
    press(page, held.get_by_role("link", name="See the write"))
    expect(detail).to_contain_text(re.compile("would hurt.*train.*topocast accept.*The held write", re.DOTALL))
    expect(detail.locator(".part", has_text="The held write").locator(".added")).to_contain_text(["BlockSizes=5"])
    expect(detail.locator(".part", has_text="The last write").locator(".added")).to_contain_text(["damson"])
    expect(detail.locator(".part", has_text="Past writes").locator("li")).to_contain_text(
        ["for revision 3", "for revision 2", "for taking over another writer's file"]
    )
    audit(page, "sink-held")
    for name, holds in (("tree", "slurmctld holds what"), ("unloaded", "slurmctld does not hold what")):
        page.keyboard.press("Escape")
        row = page.locator(f'[data-key="sink {name}"]')
        expect(row).to_contain_text(holds)
        press(page, row.get_by_role("link", name=name))
        expect(detail).to_contain_text(re.compile(f"{name}/topology.conf.*revision 3.*{holds}.*SwitchName=", re.DOTALL))


def test_the_status_command_says_what_slurm_holds(site):
    said = topocast("status", "--server", site.url).stdout
    assert re.search("tree .*, and so does slurmctld\n.*unloaded .*, but slurmctld does not", said), said


@both_sizes
def test_cables_show_their_errors_growth_and_whether_they_were_found_or_planned(page, site):
    detail = page.locator("#detail")
    page.goto(site.url)
    expect(entry(page, "A link's errors are growing")).to_contain_text("gpu001 mlx5_1")
    expect(page.locator("#problems")).to_contain_text(re.compile(r"plan was checked: 210 of 216 planned cables"))
    press(page, page.locator("#problems").get_by_role("link", name="link-errors"))
    rises = [re.compile(rf"SymbolErrorCounterat leaf-u1-r1, .*:\d\d\+{one}$") for one in ("4,0004,200", "200200")]
    expect(detail.locator("tbody tr")).to_have_text(rises)
    audit(page, "link-errors")
    press(page, detail.get_by_role("link", name="All problems"))
    expect(detail.locator("li", has_text="plan-wrong").locator(".cables p")).to_have_text(
        [re.compile("^found gpu009 mlx5_2.*port 39"), re.compile("^planned gpu009 mlx5_2.*port 3$")]
    )


@both_sizes
def test_search_knows_the_operators_names_guids_and_the_second_fabric(page, site):
    detail = page.locator("#detail")
    page.goto(site.url)
    expect(page.locator(".leaf b")).to_have_text([f"row-{name}" for name in RACKS])
    expect(page.locator("#changes")).to_contain_text("domain: none → damson")
    merged = "is one of 4 real switches that act as this one"
    searches = {
        "CEDAR": ("Rack cedar", "no domain"),
        "row-birch": ("Switch row-birch", "birch (uuid-2.1)"),
        "storage1": ("Switch storage1", "not on the compute fabric"),
        f"0x{guid('storage1').lstrip('0').upper()}": ("Switch storage1", "gpu024"),
        "leaf-u3-r2": ("Switch row-cedar", re.compile(f"leaf-u3-r2 .*{merged}")),
    }
    # One of the four has the ID of the whole group.
    for name in (f"leaf-u3-r{rail}" for rail in range(4)):
        searches[f"0x{guid(name)}"] = ("Switch row-cedar", re.compile(f"{name} .*{merged}"))
    for text, (title, words) in searches.items():
        page.keyboard.press("/")
        page.keyboard.insert_text(text)
        page.keyboard.press("Enter")
        expect(detail.locator("h2")).to_have_text(title)
        expect(detail).to_contain_text(words)
