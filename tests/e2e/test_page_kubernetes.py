"""The status page of a standby replica, with a sink that labels Nodes on the real API server."""

import re

from playwright.sync_api import expect

from tests.support.kube import DOMAIN, refuse_writes_to
from tests.support.page import audit, browser_fixture, entry, follow, page_fixture  # noqa: F401
from tests.support.program import eventually

CLIQUE = "nvidia.com/gpu.clique"
SINK = {"name": "labels", "engine": "k8s"}
CONFIG = {"provider": "dra", "leaderElection": {"lease": "topocast"}, "stateConfigMap": "state"}


def test_a_sink_in_dry_run_healthy_and_failing_and_then_a_failover(page, cluster, serve):
    cluster.create_nodes({f"n{n}": {CLIQUE: f"m.{n // 15}"} for n in range(30)})
    env = {"KUBECONFIG": str(cluster.kubeconfig_for(cluster.new_user(), "default"))}
    leader = serve(CONFIG | {"sinks": [SINK | {"dryRun": True}]}, env, name="first")
    leader.settled()
    standby = serve(CONFIG | {"sinks": [SINK]}, env, name="second")
    page.goto(standby.url)
    follow(page, "#verdict", "it would make 30 changes")
    expect(page.locator("#detail pre .added")).to_contain_text([DOMAIN] * 30)
    audit(page, "labels-plan")
    page.keyboard.press("Escape")

    leader.configure(CONFIG | {"sinks": [SINK]})
    expect(page.locator("#verdict")).to_contain_text("All is well1 sink holds revision 1")
    expect(page.locator('[data-key="sink labels"]')).to_contain_text("The API server holds what was written")
    expect(page.locator("#racks")).to_contain_text("Busy trays are as Kubernetes reported them")
    cluster.patch_node_status("n3", ready=False)
    expect(page.locator("#figures")).to_contain_text("1 unhealthy")
    lift = refuse_writes_to(cluster, "nodes", "n0")
    # An override moves the node without a write to it, which admission would refuse this test too.
    moved = CONFIG | {"sinks": [SINK], "overrides": [{"nodes": "n0", "domain": "m.1"}]}
    for server in (standby, leader):
        server.configure(moved)
    expect(entry(page, "A sink is failing")).to_contain_text("this one is frozen")
    audit(page, "labels-failing")
    lift()

    page.fill("#search", "n1")
    follow(page, "#detail", "n14")
    leader.process.kill()
    expect(page.locator("#stale")).to_contain_text(re.compile("stale since.*leader"))
    eventually(lambda: "topocast_leader 1.0" in standby.call("/metrics")[1])
    cluster.patch_node("n14", {CLIQUE: "m.1"})
    expect(page.locator("#detail")).to_contain_text(re.compile("domainm.1.*Revision 3.*domain: m.0 → m.1"))
    expect(page.locator("#connection")).to_have_text("live")
    expect(page.locator("#verdict h2")).to_have_text("All is well")
