"""A year in a mixed cluster's life, under two replicas. After each event the real kube-scheduler places gangs.

The oracle knows only the hardware. TOPOCAST_YEAR_EVENTS=300 runs the long form, and TOPOCAST_YEAR_SEED another year.
"""

import json
import os
import random
import signal
import ssl
from urllib.request import Request, urlopen

import pytest

from tests.support.kube import DOMAIN, HOSTNAME, tier
from tests.support.kube_site import CPU, GB200, H100, PRODUCT, STARTUP_TAINT, Site, pool
from tests.support.program import eventually
from tests.support.schedulers import HYPERNODES, KAI, KUEUE, level_choices, topologies, volcano_choices

EVENTS = int(os.environ.get("TOPOCAST_YEAR_EVENTS", "0"))
SEED = int(os.environ.get("TOPOCAST_YEAR_SEED", "1"))
KEYS = {"domain": DOMAIN, "leaf": tier(0)}
TIERS = {"domain": "accelerator-domain", "leaf": "fabric-tier-0"}
# Either takes over half of a Node, so a Node holds one pod of each level's gang.
REQUESTS = {"domain": {"cpu": "40"}, "leaf": {"memory": "300Gi"}}
PODS = "/api/v1/namespaces/default/pods"
PATIENCE = 120
POOLS = [
    {"name": "gb", "nodeSelector": {PRODUCT: GB200}, "domainSize": 18},
    {"name": "hgx", "nodeSelector": {PRODUCT: H100}, "domainSize": 0},
]
# For each way to split the sinks: the end of each one's name, and what limits it.
SPLITS = {
    None: {"": {}},
    "pool": {f"-{one['name']}": {"pool": one["name"]} for one in POOLS},
    "selector": {f"-{one['name']}": {"nodeSelector": one["nodeSelector"]} for one in POOLS},
}


def leads(server):
    return "topocast_leader 1.0" in server.call("/metrics")[1]


class Year:
    """Each event changes the site, and returns the Nodes that it concerns."""

    def __init__(self, site, serve, chance):
        self.site, self.cluster, self.chance = site, site.cluster, chance
        self.sink_name, self.split_by, self.settle = "labels-0", None, "0s"
        self.servers = [serve(self._config(), name=name) for name in ("first", "second")]

    def _config(self):
        sinks = [{"name": "volcano", "engine": "volcano"}]
        for part, limit in SPLITS[self.split_by].items():
            params = {"startupTaint": STARTUP_TAINT} | limit
            sinks.append({"name": self.sink_name + part, "engine": "k8s", "params": params})
            params = {"name": f"fabric{part}", "labelsFrom": self.sink_name + part}
            params |= limit if self.split_by == "pool" else {}
            sinks += [{"name": one + part, "engine": one, "params": params} for one in ("kueue", "kai")]
        return {
            "providers": [{"name": "infiniband-file", "params": {"path": str(self.site.scan)}}, {"name": "dra"}],
            "guard": {"settle": self.settle} if self.settle else {},
            "pools": POOLS if self.split_by == "pool" else [],
            "leaderElection": {"lease": "topocast"},
            "stateConfigMap": "state",
            "sinks": sinks,
        }

    def _configure(self, **settings):
        if all(getattr(self, name) == value for name, value in settings.items()):
            return
        vars(self).update(settings)
        for server in self.servers:
            reloads = server.log.count("reloaded the config")
            server.configure(self._config())
            eventually(lambda: server.log.count("reloaded the config") > reloads, PATIENCE)  # noqa: B023

    @property
    def leader(self):
        return eventually(lambda: next(filter(leads, self.servers), None), PATIENCE)

    def _pick(self, names, count=1):
        return self.chance.sample(sorted(names), min(count, len(names)))

    def sick_tray(self):
        # By default, each would cost a minute's wait for its label to return.
        self._configure(settle="0s")
        trays = self.site.up(GB200)
        sick = [name for name, one in trays.items() if not one.domain]
        names = self._pick(sick if self.chance.random() < len(sick) / (2 if EVENTS else 1) else trays)
        for name in names:
            trays[name].part = None if trays[name].domain else 1
        self.site.show_cliques(names)
        return names

    def split_rack(self):
        """Some trays of a rack form a clique of their own, or return."""
        trays = self.site.up(GB200)
        if names := [name for name, one in trays.items() if one.part == 2]:
            part = 1
        else:
            part, domains = 2, self.site.groups("domain")
            names = [
                name for one in self._pick(domains) for name in self._pick(domains[one], self.chance.choice([1, 4, 9]))
            ]
        for name in names:
            trays[name].part = part
        self.site.show_cliques(names)
        return names

    def replaced_nodes(self):
        """Two new machines take the names of two that have gone, each in the other's place."""
        products = {one.product for one in self.site.up().values()}
        names = [name for product in self._pick(products) for name in self._pick(self.site.up(product), 2)]
        removed = self.site.remove(names)
        for machine in removed.values():
            machine.part = machine.part or (1 if machine.product == GB200 else None)
        self.site.add(dict(zip(names, reversed(removed.values()), strict=True)))
        return names

    def scaled_pool(self):
        """A pool goes to zero, or comes back. Once in a while both are gone."""
        absent = {GB200, H100} - {one.product for one in self.site.machines.values()}
        product = self._pick(absent)[0] if absent and self.chance.random() < 0.9 else self.chance.choice([GB200, H100])
        product = product if EVENTS else GB200
        if product in absent:
            self.site.add(pool(product))
            return self._pick(pool(product))
        self.site.remove(list(pool(product)))
        return []

    def outage(self):
        down = [name for name, one in self.site.machines.items() if not one.is_up]
        names = down or self._pick(self.site.up().keys() - self.site.faulty(), self.chance.choice([1, 6]))
        self.site.set_power(names, is_up=bool(down))
        return names

    def driver_restart(self):
        self._configure(settle=None)
        names = self._pick(self.site.up(GB200), self.chance.choice([1, 18, 54]))
        self.site.show_cliques(names, hidden=True)
        try:
            assert self.leader.call("/v1/rescan", {})[0] == 200
            judge_status(self.site, self.leader, 20)
        finally:
            self.site.show_cliques(names)
        return names

    def split_sinks(self):
        """A new selector that matches no Node is reported as a mistake, so an empty pool has to be named as one."""
        has_both = len({one.product for one in self.site.up().values()}) == 2
        way = self.chance.choice(["pool", "selector"]) if has_both else "pool"
        self._configure(split_by=None if self.split_by else way)
        return []

    def renamed_sinks(self):
        self._configure(sink_name=f"labels-{int(self.sink_name.partition('-')[2]) + 1}")
        return []

    def failover(self):
        """The hardware changes meanwhile. After a kill, the standby has to wait for the lease to run out."""
        leader = self.leader
        leader.process.send_signal(signal.SIGKILL if EVENTS and self.chance.random() < 0.2 else signal.SIGTERM)
        names = self.replaced_nodes()
        leader.process.wait(PATIENCE)
        leader.start()
        return names


# No gang can know of these before topocast does. With the others, gangs are submitted at once.
SUDDEN = (Year.sick_tray, Year.split_rack)


def plan_gangs(site, number, names, chance):
    """By gang, the Nodes that the hardware allows it; then the pods. Each gang has one pod more, which must wait.

    An affinity places pods one by one, so the first is sent to a Node of the group, and the others ask to join it.
    """
    gangs, pods = {}, []
    for level, key in KEYS.items():
        groups = list(site.groups(level).values())
        concerned = [(min(group.intersection(names)), group) for group in groups if not group.isdisjoint(names)]
        others = [(min(group), group) for group in chance.sample(groups, min(1, len(groups)))]
        for first, group in concerned[:2] or others:
            gangs[job := f"{level}-{number}-{first}"] = group
            term = {"topologyKey": key, "labelSelector": {"matchLabels": {"job": job, "rank": "0"}}}
            spec = {
                "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
                "containers": [{"name": "main", "image": "none", "resources": {"requests": REQUESTS[level]}}],
            }
            for rank in range(len(group) + 1):
                metadata = {"name": f"{job}-{rank}", "labels": {"job": job, "rank": str(rank)}}
                pods.append(
                    {"metadata": metadata, "spec": spec | ({} if rank else {"nodeSelector": {HOSTNAME: first}})}
                )
    firsts = [pod for pod in pods if "nodeSelector" in pod["spec"]]
    return gangs, firsts, [pod for pod in pods if pod not in firsts]


def judge_gangs(site, gangs):
    def placed():
        pods = site.cluster.items(PODS)
        assert all(pod["status"].get("conditions") for pod in pods)
        found = {job: set() for job in gangs}
        for pod in pods:
            found[pod["metadata"]["labels"]["job"]].update(filter(None, [pod["spec"].get("nodeName")]))
        if strays := {job: found[job] - gangs[job] for job in gangs if found[job] - gangs[job]}:
            pytest.fail(f"gangs that asked for one group got two: {strays}")
        assert found == gangs, "a gang that the hardware allows is pending"
        return True

    eventually(placed, PATIENCE, 0.2)
    site.cluster.request("DELETE", PODS, query={"gracePeriodSeconds": 0})


def partition(names, key):
    groups = {}
    for name in names:
        groups.setdefault(key(name), set()).add(name)
    return sorted(sorted(group) for value, group in groups.items() if value)


def truth(site, level, names):
    return sorted(sorted(both) for group in site.groups(level).values() if (both := group.intersection(names)))


def judge_labels(site):
    nodes = {one["metadata"]["name"]: one for one in site.cluster.items("/api/v1/nodes")}
    labels, up = {name: one["metadata"]["labels"] for name, one in nodes.items()}, [*site.up(), *CPU]
    for level, key in KEYS.items():
        assert partition(up, lambda name: labels[name].get(key)) == truth(site, level, up), level  # noqa: B023
    assert not [name for name in up if nodes[name]["spec"].get("taints")]
    return labels


def judge_topologies(site, labels, group):
    """For each pool and level that it has, some Topology gives all of its sound Nodes, in their true groups."""
    found = topologies(site.cluster, group)
    for product, level in ((GB200, "domain"), (GB200, "leaf"), (H100, "leaf")):
        sound = {name: labels[name] for name, one in site.up(product).items() if one.domain or product == H100}
        offered = [sorted(map(sorted, level_choices(levels, sound, KEYS[level]))) for levels in found.values()]
        assert not sound or truth(site, level, sound) in offered, (group, product, level, found)


def judge_hypernodes(site):
    specs = {one["metadata"]["name"]: one["spec"] for one in site.cluster.items(HYPERNODES)}
    for level, tier_name in TIERS.items():
        true, choices = list(site.groups(level).values()), volcano_choices(specs, tier_name)
        assert choices or len(site.up()) < 2, f"Volcano would ignore a limit to {tier_name}"
        offered = [nodes & site.up().keys() for nodes in choices or ()]
        assert not [one for one in offered if len(one) > 1 and not any(one <= group for group in true)], level
        assert not [group for group in true if group not in offered], level


def judge_objects(site):
    labels = judge_labels(site)
    judge_topologies(site, labels, KUEUE)
    judge_topologies(site, labels, KAI)
    judge_hypernodes(site)
    return True


def judge_status(site, server, timeout=PATIENCE):
    def is_true():
        kinds = {one["kind"]: one["message"] for one in server.status()["attention"]}
        assert kinds.keys() == ({"cabling-fault"} if site.faulty() else set()), (kinds, site.faulty())
        return True

    eventually(is_true, timeout, 0.1)


def lost_labels(cluster, version, number):
    """The Nodes that were without a label for a moment since that version, although they have it now."""
    cluster.patch_node(CPU[0], annotations={"event": str(number)})
    token, tls = cluster.plane.tokens["admin"], ssl.create_default_context(cafile=cluster.plane.certificate)
    request = Request(
        f"{cluster.url}/api/v1/nodes?watch=true&resourceVersion={version}", None, {"Authorization": f"Bearer {token}"}
    )
    now, lost = cluster.all_labels(), set()
    with urlopen(request, timeout=PATIENCE, context=tls) as events:
        for metadata in (json.loads(line)["object"]["metadata"] for line in events):
            if metadata.get("annotations", {}).get("event") == str(number):
                return lost
            if (now[metadata["name"]].keys() - metadata["labels"].keys()) & set(KEYS.values()):
                lost.add(metadata["name"])
    raise AssertionError("the watch ended early")


def schedule(chance):
    kinds = [Year.sick_tray, Year.split_rack, Year.replaced_nodes, Year.scaled_pool, Year.outage]
    kinds += [Year.driver_restart, Year.split_sinks, Year.renamed_sinks, Year.failover]
    if EVENTS:
        return chance.choices(kinds, [6, 4, 4, 3, 3, 3, 2, 2, 2], k=EVENTS)
    # Each trouble lasts through one other event, so that the cluster is well at times.
    troubles = chance.sample([Year.sick_tray, Year.split_rack, Year.scaled_pool], 3)
    others = chance.sample([Year.split_sinks, Year.renamed_sinks, Year.failover], 3)
    episodes = [event for trouble, other in zip(troubles, others, strict=True) for event in (trouble, other, trouble)]
    return [Year.driver_restart, *episodes, Year.outage]


@pytest.mark.timeout(600 + 30 * EVENTS)
def test_a_year_in_a_mixed_clusters_life(cluster, scheduler_crds, tmp_path, serve):
    chance = random.Random(SEED)
    cluster.start_scheduler()
    site = Site(cluster, tmp_path)
    site.add(pool(GB200) | pool(H100))
    year = Year(site, serve, chance)
    for number, event in enumerate([None, *schedule(chance)]):
        version = cluster.request("GET", "/api/v1/nodes", query={"limit": 1})["metadata"]["resourceVersion"]
        names = event(year) if event else []
        print(f"seed {SEED}, event {number}: {event and event.__name__} {names[:6]}; {len(site.faulty())} faulty")
        if event in SUDDEN:
            eventually(lambda: judge_labels(site), PATIENCE, 0.1)
        gangs, *batches = plan_gangs(site, number, names, chance)
        for pods in batches:
            cluster.each(lambda pod: cluster.request("POST", PODS, pod), pods)
        judge_gangs(site, gangs)
        eventually(lambda: judge_objects(site), PATIENCE, 0.1)
        judge_status(site, year.leader)
        # What the status said must still hold once topocast has surely seen everything.
        assert year.leader.call("/v1/rescan", {})[0] == 200
        judge_status(site, year.leader)
        judge_objects(site)
        if event in (Year.driver_restart, Year.split_sinks, Year.renamed_sinks):
            assert not lost_labels(cluster, version, number)
