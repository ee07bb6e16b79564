"""What the Events and the status ConfigMap say when there is too much to say."""

import time

import pytest
import yaml
from msgspec.structs import replace

from pipeline.clients.kubernetes.nodes import KubeNode, node_cache
from pipeline.model.changes import compare
from pipeline.model.problems import Problem
from pipeline.model.revision import Snapshot
from pipeline.model.roster import Roster
from pipeline.model.topology import Node, Topology, Unplaced
from pipeline.runtime.status import Board
from tests.support.kube import open_clients_fixture, running, until, wired  # noqa: F401
from topocast.reports.attention import Attention
from topocast.service import kubernetes_news
from topocast.service.kubernetes_events import Event, Subject, record
from topocast.service.kubernetes_gangs import MAX_NODES_ASKED, GangWatch
from topocast.service.kubernetes_news import MAX_NODES_AT_ONCE, News
from topocast.service.kubernetes_status import status_text


def events(cluster, name):
    found = cluster.items("/api/v1/events", fieldSelector=f"involvedObject.name={name}")
    return {event["reason"]: event for event in found}


SUBJECT = Subject("ConfigMap", "status", "", "default")


async def test_a_repeated_event_is_counted_and_a_long_one_keeps_its_command(cluster, clients):
    for pod in ("old", "new"):
        await record(clients, Event(SUBJECT, "Held", "\u00e9\n" * 5000, True, f"kubectl exec {pod}"))
    (event,) = events(cluster, "status").values()
    assert (event["count"], event["type"]) == (2, "Warning")
    assert event["message"].endswith("... Run: kubectl exec new")
    assert len(event["message"].encode()) <= 1024


def publish(board, topology):
    changes = compare(board.topology, topology)
    board.snapshot = Snapshot(board.revision + 1, changes, topology=topology)
    board.recent.append(board.snapshot.without_topology())


async def test_a_storm_of_moves_is_counted_whole_and_told_in_part():
    board, nodes = Board(), {f"n{n}": KubeNode(f"n{n}") for n in range(1000)}
    publish(board, wired(**dict.fromkeys(nodes, "first")))
    news, told = News(board), []
    for number in range(30):
        publish(board, wired(**dict.fromkeys(nodes, f"leaf{number}")))
        told += news.of_nodes(SUBJECT, nodes)
    assert "1,000 nodes moved" in told[0].message
    assert 2 * MAX_NODES_AT_ONCE < len(told) < 3 * MAX_NODES_AT_ONCE


async def test_an_unplaced_gpu_node_is_told_before_any_number_of_others():
    board, nodes = Board(), {name: KubeNode(name) for name in [*(f"cpu{n}" for n in range(100)), "gpu"]}
    news, roster = News(board), Roster(with_gpus=frozenset({"gpu"}))
    publish(board, Topology(unplaced=dict.fromkeys(nodes, Unplaced("no label")), roster=roster))
    assert [event.subject.name for event in news.of_nodes(SUBJECT, nodes) if event.is_warning] == ["gpu"]
    assert news.of_nodes(SUBJECT, nodes) == []


async def test_a_flood_of_faults_hides_no_hold_and_what_lasts_is_told_again(monkeypatch):
    attention = [*(Attention("cabling", f"{n}{'x' * 5000}", 0) for n in range(2000)), Attention("held", "a hold", 0)]
    text, news = status_text(Board(), attention, ""), News(Board())
    assert (len(text) < 100_000, yaml.safe_load(text)["attention"][-1]["kind"]) == (True, "held")
    assert [event.reason for event in news.of_attention(SUBJECT, attention)] == ["Cabling"] * 10 + ["Held"]
    assert news.of_attention(SUBJECT, attention) == []
    monkeypatch.setattr(kubernetes_news, "REPEAT_SECONDS", 0)
    assert [event.reason for event in news.of_attention(SUBJECT, attention)] == ["Held"]
    assert [event.reason for _ in range(2) for event in news.of_attention(SUBJECT, [])] == ["Healthy"]


async def test_a_split_of_many_nodes_is_told_from_one_list_and_a_node_that_went_splits_nothing(cluster, clients):
    names = [f"n{n}" for n in range(2 * MAX_NODES_ASKED + 2)]
    cluster.create_nodes({name: {} for name in names})
    gpu = {"containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}
    for job, hosts in {"far": ("n0", "n1"), "bereft": ("n0", "gone")}.items():
        for host in hosts:
            cluster.create_pod(f"{job}-{host}", host, labels={"job-name": job}, spec=gpu)
    await (await node_cache(clients)).filled()
    board = Board()
    publish(board, wired(**dict.fromkeys([*names, "gone"], "leaf")))
    watch = GangWatch(clients, board)
    publish(board, wired(**{name: f"half{number % 2}" for number, name in enumerate(names)}))
    async with running(watch.run):
        await until(lambda: events(cluster, "far-n0") and events(cluster, "far-n1"))
    assert (events(cluster, "bereft-n0"), len(cluster.audit(resource="pods"))) == ({}, 1)


@pytest.mark.parametrize("age", [0, 7200])
async def test_a_hold_that_outlasts_its_events_repeats_none_after_a_restart_or_an_accept(cluster, clients, age):
    cluster.create_nodes({"n0": {}, "n1": {}})
    gpu = {"containers": [{"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}}]}

    def start(job):
        for host in ("n0", "n1"):
            cluster.create_pod(f"{job}{age}-{host}", host, labels={"job-name": job}, spec=gpu)

    async def look_at(topology):
        publish(board, topology)
        await watch._tell()
        return len(cluster.audit(resource="pods", verb="list"))

    start("early")
    await (await node_cache(clients)).filled()
    board, whole = Board(), Topology({name: Node(name, "", (), "rack") for name in ("n0", "n1")})
    publish(board, whole)
    watch, faults = GangWatch(clients, board), [Problem("no-nvlink", "", ("n0", "n1"), since=time.time() - age)]
    assert await look_at(replace(whole, problems=faults)) == await look_at(replace(whole, problems=faults))
    assert bool(events(cluster, f"early{age}-n0")) == (not age)
    cluster.request("DELETE", "/api/v1/namespaces/default/events")
    start("late")
    await look_at(Topology(problems=faults))
    assert (events(cluster, f"early{age}-n0"), [*events(cluster, f"late{age}-n0")]) == ({}, ["GangSplit"])
