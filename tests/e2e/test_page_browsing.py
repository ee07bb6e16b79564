"""Finding one's way on the status page of a site with bad cables. The tests only read, so they share one server."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.fabrics import switch_id
from tests.support.halls import Hall
from tests.support.models import file_sink, model
from tests.support.page import audit, both_sizes, browser_fixture, expect_uncovered, follow, page_fixture  # noqa: F401
from tests.support.program import Server, eventually, save
from tests.support.site import sitecustomize
from tests.support.slurm import FakeScontrol

LEAF = "leaf-u1-r0 +3"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """gpu007 and an uplink are slow, gpu012 is unseen, gpu020 is drained, and gpu032 is overridden."""
    folder = tmp_path_factory.mktemp("site")
    hall = Hall.built([[8, 8], [8, 8]])
    hall.wire("gpu007 mlx5_1").rate = hall.wire("leaf-u3-r2", "spine").rate = "4xHDR"
    save(folder / "capture.txt", hall.capture())
    save(folder / "racks.yaml", model("gpu[001-008]", "gpu[009-016]", "gpu[017-024]", "gpu[025-032]"))
    scontrol = FakeScontrol(
        lambda name, script: save(folder / name, f"#!/bin/sh\n{script}\n").chmod(0o755),
        tmp_path_factory.mktemp("slurm"),
        folder / "topology.conf",
    )
    nodes = [*(f"gpu{n:03d}" for n in range(1, 33)), *(f"cpu{n}" for n in range(1, 41))]
    scontrol.has_nodes(**dict.fromkeys(nodes, "IDLE") | {"gpu020": "IDLE+DRAIN"})
    config = {
        "inventory": "slurm",
        "providers": [
            {"name": "infiniband-file", "params": {"path": "capture.txt"}},
            {"id": "racks", "name": "test", "params": {"modelFileName": "racks.yaml"}, "facets": ["domains"]},
        ],
        "overrides": [{"nodes": "gpu032", "domain": "nvl3", "why": "its tray was swapped"}],
        "sinks": [file_sink("slurm", "slurm", "topology.conf")],
        "stateFile": "state.json",
    }
    env = {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": str(Path(sitecustomize.__file__).parent)}
    server = Server(folder, config, env).start()
    try:
        server.settled()
        hall.remove("gpu012")
        save(folder / "capture.txt", hall.capture())
        eventually(lambda: "nodes-unseen" in [one["kind"] for one in server.status()["attention"]])
        yield server
    finally:
        server.stop()


@both_sizes
def test_faults_are_counted_marked_and_listed_down_to_the_port(page, site):
    page.goto(site.url)
    expect(page.locator("#figures")).to_contain_text(re.compile("3 faults.*1 unseen.*1 unhealthy.*1 overridden"))
    for mark in ("fault", "unseen", "unhealthy", "overridden"):
        expect(page.locator(f"#fabric path.{mark}")).to_have_count(2 if mark == "fault" else 1)
    expect(page.get_by_role("link", name="leaf-u3-r0 +3, 8 nodes, has a fault")).to_have_count(1)
    expect(page.locator("#problems")).to_contain_text("found gpu007 mlx5_1 port 1 ↔ leaf-u1-r1 port 7, 4xHDR")
    expect(page.locator("#problems")).to_contain_text("missing gpu012 mlx5_0 port 1 ↔ leaf-u2-r0 port 4")
    with page.expect_download() as download:
        follow(page, "#problems", "CSV")
    rows = csv.DictReader(download.value.path().read_text().splitlines())
    assert ("gpu007", "mlx5_1", "7") in [(row["A device"], row["A adapter"], row["B port"]) for row in rows]

    # The page has scrolled by now, and the detail must still open in view.
    follow(page, "#problems", "gpu007")
    expect_uncovered(page.locator("#detail h2"))
    expect(page.locator("#detail tbody tr")).to_have_count(4)
    expect(page.locator("#detail tr.bad")).to_have_text(re.compile("mlx5_1.*leaf-u1-r1.*port 7.*4xHDR.*slow-link"))
    page.get_by_role("link", name="Close").click()
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#problems a:focus")).to_have_text("gpu007")
    follow(page, "#figures", "1 unhealthy")
    expect(page.locator("#detail .names a")).to_have_text(["gpu020"])


def test_each_kind_of_detail_is_complete_and_accessible(page, site):
    detail = page.locator("#detail")
    page.goto(site.url)
    expect(page.locator(".leaf")).to_have_count(4)
    audit(page, "faults")
    page.goto(f"{site.url}/#node=gpu007")
    report = json.loads(site.call("/v1/node?name=gpu007")[1])
    for fact in (
        report["sameLeaf"],
        report["sameDomain"],
        report["sinks"]["slurm"],
        *report["path"],
        "racks (domains)",
    ):
        expect(detail).to_contain_text(fact)
    audit(page, "node")
    follow(page, "#detail", LEAF)
    expect(detail).to_contain_text(re.compile(r"oversubscription0\.98 to 1.*Real switches.*leaf-u1-r3.*gpu008"))
    audit(page, "switch")
    follow(page, "#detail", "slow-link")
    expect(detail).to_contain_text(re.compile("first found.*Cables.*mlx5_1"))
    audit(page, "problem")
    for node, words in (
        ("gpu032", "its tray was swapped.*Discovery found.*nvl4"),
        ("gpu012", r"unseen since .*\d\d:\d\d:\d\d"),
        ("gpu020", "It is unhealthy"),
        ("cpu1", "It is unplaced"),
        ("gpu7", "there is no node"),
    ):
        page.goto(f"{site.url}/#node={node}")
        expect(detail).to_contain_text(re.compile(words))
    page.fill("#search", "3")
    audit(page, "search")


@both_sizes
def test_everything_has_an_address_that_reload_back_and_the_title_follow(page, site):
    page.goto(site.url)
    steps = [
        ("#problems", "slow-link", "Problem slow-link"),
        ("#detail", "gpu007", "gpu007"),
        ("#detail", "nvl1", "Rack nvl1"),
        ("#detail", "nvl1", "Domain nvl1"),
        ("#detail", LEAF, f"Switch {LEAF}"),
        ("#figures", "revision", "History"),
        ("#detail", "Revision 1", "Revision 1"),
    ]

    def expect_open(title):
        expect(page.locator("#detail h2")).to_contain_text(title)
        expect(page).to_have_title(re.compile(f"^{re.escape(title)}.*attention · topocast$"))

    for within, name, title in steps:
        follow(page, within, name)
        expect_open(title)
    page.reload()
    expect_open(title)
    for *_, title in reversed(steps[:-1]):
        page.go_back()
        expect_open(title)
    page.go_back()
    expect(page.locator("#detail")).to_be_hidden()


@both_sizes
def test_search_finds_every_name_in_any_case(page, site):
    page.goto(site.url)
    for text, title in {
        "GPU007": "gpu007",
        " gpu007.cluster.example.com ": "gpu007",
        "LEAF-U1-R2": f"Switch {LEAF}",
        switch_id("leaf-u1-r3").upper(): f"Switch {LEAF}",
        "VL2": "Domain nvl2",
        "Missing-Cable": "Problem missing-cable",
        "Racks": "Search for Racks",
    }.items():
        page.fill("#search", text)
        expect(page.locator("#detail h2")).to_have_text(title)
        expect_uncovered(page.locator("#detail h2"))
    page.fill("#search", "GPU[009-010,099],cpu10 cpu9")
    expect(page.locator("#detail .names a")).to_have_text(["cpu9", "cpu10", "gpu009", "gpu010"])
    expect(page.locator("#detail")).to_contain_text("Not knowngpu099")
    for broken in ("gpu[1-", "gpu[0-99999999999]", "%", "__proto__"):
        page.fill("#search", broken)
        expect(page.locator("#detail")).to_contain_text("No node, switch, domain or problem matches.")
    page.go_back()
    expect(page.locator("#search")).to_have_value("")
    page.locator("#unplaced").get_by_role("button", name="and 16 more").click()
    expect(page.locator("#unplaced a")).to_have_text([f"cpu{n}" for n in range(1, 41)])
    expect(page.locator(":focus")).to_have_text("cpu25")


def test_a_slow_or_failed_request_never_leaves_a_wrong_or_broken_detail(page, site):
    page.goto(f"{site.url}/#node=gpu001")
    expect(page.locator("#detail")).to_contain_text("gpu[001-008]")
    waiting = []
    page.route("**/v1/node?*", lambda route: waiting.append(route))
    with page.expect_request("**/v1/node?name=gpu017*"):
        page.fill("#search", "gpu017")
    expect(page.locator("#detail .body")).to_have_text("Loading…")
    # Playwright calls a route's handler only during one of its own calls.
    eventually(lambda: page.title() and waiting)
    waiting[0].fulfill(status=502, content_type="text/html", body="<h1>Bad gateway</h1>")
    expect(page.locator("#detail")).to_contain_text("could not be loaded: an unexpected reply, 502")
    page.unroute("**/v1/node?*")
    expect(page.locator("#detail")).to_contain_text("gpu[017-024]")
    expect(page.locator("#detail")).not_to_contain_text("could not be loaded")
